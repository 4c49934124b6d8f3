# A decoder and two analytics containers that share only a socket's directory and the GPU.
#
#   CLIP=/path/to/h264.mp4 docker compose -f examples/containers/compose.yaml up --build

x-common: &common
  build:
    context: ../..
    dockerfile: examples/containers/Dockerfile
  network_mode: none
  init: true
  restart: unless-stopped

x-gpu: &gpu
  reservations:
    devices:
      - driver: nvidia
        device_ids: ["0"]
        capabilities: [gpu, compute, utility, video]

services:
  decoder:
    <<: *common
    command: >-
      gst-launch-1.0 filesrc location=/media/clip.mp4 ! qtdemux ! h264parse ! nvh264dec !
      rscudaipcsink address=/run/cudaipc/cam0
    volumes:
      - sockets:/run/cudaipc
      - ${CLIP:?name an MP4 file of H.264}:/media/clip.mp4:ro
    deploy:
      resources: *gpu

  analytics:
    <<: *common
    command: analytics /run/cudaipc/cam0
    volumes:
      - sockets:/run/cudaipc:ro
    deploy:
      replicas: 2
      resources: *gpu

volumes:
  sockets:
