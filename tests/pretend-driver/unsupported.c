/* Calls that libgstcuda must find before it will use the driver, or its virtual memory. */
#include "driver.h"

#define UNSUPPORTED(name) API name(void) { ENTER(NEEDS_NOTHING); return NOT_SUPPORTED; }

UNSUPPORTED(cuModuleLoadData) UNSUPPORTED(cuModuleUnload) UNSUPPORTED(cuModuleGetFunction)
UNSUPPORTED(cuLaunchKernel) UNSUPPORTED(cuTexObjectCreate) UNSUPPORTED(cuTexObjectDestroy)

UNSUPPORTED(cuCtxDisablePeerAccess) UNSUPPORTED(cuCtxGetLimit) UNSUPPORTED(cuCtxSetLimit)
UNSUPPORTED(cuIpcGetEventHandle) UNSUPPORTED(cuIpcOpenEventHandle)

UNSUPPORTED(cuMemGetAccess) UNSUPPORTED(cuMemGetAllocationPropertiesFromHandle)
UNSUPPORTED(cuMemRetainAllocationHandle) UNSUPPORTED(cuMemsetD2D8_v2) UNSUPPORTED(cuMemsetD2D8Async)
UNSUPPORTED(cuMemsetD2D16_v2) UNSUPPORTED(cuMemsetD2D16Async) UNSUPPORTED(cuMemsetD2D32_v2)
UNSUPPORTED(cuMemsetD2D32Async)

UNSUPPORTED(cuGraphicsMapResources) UNSUPPORTED(cuGraphicsUnmapResources)
UNSUPPORTED(cuGraphicsResourceSetMapFlags_v2)
UNSUPPORTED(cuGraphicsSubResourceGetMappedArray) UNSUPPORTED(cuGraphicsResourceGetMappedPointer_v2)
UNSUPPORTED(cuGraphicsGLRegisterImage) UNSUPPORTED(cuGraphicsGLRegisterBuffer)
UNSUPPORTED(cuGLGetDevices_v2)

#ifdef _WIN32
UNSUPPORTED(cuD3D11GetDevice) UNSUPPORTED(cuD3D11GetDevices) UNSUPPORTED(cuGraphicsD3D11RegisterResource)
#endif
