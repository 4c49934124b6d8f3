/* A decoder library with no codecs. Without one, nvcodec registers nothing, not even cudaupload. */
#include "driver.h"

#define UNSUPPORTED(name) API name(void) { return NOT_SUPPORTED; }

UNSUPPORTED(cuvidCtxLockCreate) UNSUPPORTED(cuvidCtxLockDestroy) UNSUPPORTED(cuvidCtxLock)
UNSUPPORTED(cuvidCtxUnlock) UNSUPPORTED(cuvidCreateDecoder) UNSUPPORTED(cuvidDestroyDecoder)
UNSUPPORTED(cuvidDecodePicture) UNSUPPORTED(cuvidCreateVideoParser) UNSUPPORTED(cuvidParseVideoData)
UNSUPPORTED(cuvidDestroyVideoParser) UNSUPPORTED(cuvidMapVideoFrame64)
UNSUPPORTED(cuvidUnmapVideoFrame64) UNSUPPORTED(cuvidGetDecoderCaps)
