# A decoder and analytics in one pod, sharing only a socket's directory and the GPU.
#
# A limit of nvidia.com/gpu gives each container a GPU of its own, so they share one claim instead.
# That needs Kubernetes 1.34 and NVIDIA's DRA driver. Push the Dockerfile's image, and put the clip
# on a volume claim named "media".

apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: one-gpu
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.nvidia.com
---
apiVersion: v1
kind: Pod
metadata:
  name: cudaipc
spec:
  resourceClaims:
    - name: gpu
      resourceClaimTemplateName: one-gpu
  volumes:
    - name: sockets
      emptyDir: {}
    - name: media
      persistentVolumeClaim:
        claimName: media
  containers:
    - name: decoder
      image: cudaipc
      imagePullPolicy: IfNotPresent
      command:
        - sh
        - -c
        - >-
          exec gst-launch-1.0 filesrc location=/media/clip.mp4 ! qtdemux ! h264parse ! nvh264dec !
          rscudaipcsink address=/run/cudaipc/cam0
      resources:
        claims: [{ name: gpu }]
      volumeMounts:
        - { name: sockets, mountPath: /run/cudaipc }
        - { name: media, mountPath: /media, readOnly: true }
      readinessProbe:
        exec:
          command: [cudaipc, stat, --prometheus, /run/cudaipc/cam0]
    - name: analytics
      image: cudaipc
      imagePullPolicy: IfNotPresent
      command: [analytics, /run/cudaipc/cam0]
      resources:
        claims: [{ name: gpu }]
      volumeMounts:
        - { name: sockets, mountPath: /run/cudaipc, readOnly: true }
