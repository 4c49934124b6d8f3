/* A pretend libnvbufsurface that makes only surface arrays, written from NVIDIA's header and users'
 * reports. It is never evidence that something works on a Jetson.
 *
 *   PRETEND_JETSON=orin      Surfaces reach the pretend driver through EGL. This is the default.
 *   PRETEND_JETSON=thor      They reach it directly, and there is no EGL.
 *   PRETEND_JETSON=no-egl    They do not reach it, as when DISPLAY is wrong.
 *   PRETEND_JETSON=real-egl  A surface of one plane is a real EGL image, for the real driver.
 *
 * The rows of a block-linear surface are not where its pitch says. A surface's dma-buf is a memfd,
 * whose number comes again once it is destroyed. pretendCountMappings(made, live) tells how many
 * mappings for CUDA there have been, and how many there are. */
#define _GNU_SOURCE
#include "egl.h"
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct { void *base, *data, *external, *mipmap; /* Ours: */ void *resource; } CudaBuffer;

typedef struct {
    uint32_t width, height, pitch, format, layout;
    uint64_t fd;
    uint32_t size;
    void *data;
    struct { uint32_t count, width[4], height[4], pitch[4], offset[4], size[4], bytes[4]; void *reserved[16]; } planes;
    void *mapped[4], *egl_image, *nvmm;
    CudaBuffer *cuda;
    void *reserved[RELEASE == 7 ? 6 : 10];
} Surface;

typedef struct {
    uint32_t gpu, capacity, filled;
    bool is_contiguous;
    uint32_t memory;
    Surface *surfaces;
    void *reserved[RELEASE == 7 ? 4 : 5];
} Batch;

_Static_assert(sizeof(Batch) == (RELEASE == 7 ? 64 : 72), "NvBufSurface");
_Static_assert(sizeof(Surface) == (RELEASE == 7 ? 384 : 416), "NvBufSurfaceParams");

typedef struct { uint32_t gpu, width, height, size; bool is_contiguous; uint32_t format, layout, memory; } Params;
typedef struct { Image image; char *bytes; size_t size; unsigned texture; } Buffer;

enum { FAILED = -1, SURFACE_ARRAY = 4, MOST_FDS = 4096 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Buffer *buffers[MOST_FDS];
static unsigned made, live;

static void unlock(const int *unused) { (void)unused, pthread_mutex_unlock(&lock); }
#define LOCK __attribute__((cleanup(unlock))) const int locked = pthread_mutex_lock(&lock)
#define REQUIRE(condition) do { if (!(condition)) return FAILED; } while (0)
#define DRIVER(name, types, ...) ((int (*) types)dlsym(dlopen("libcuda.so.1", RTLD_NOW), #name))(__VA_ARGS__)

static bool is(const char *board) {
    const char *chosen = getenv("PRETEND_JETSON");
    return !strcmp(chosen ? chosen : "orin", board);
}

static Buffer *buffer_of(const Batch *batch, int index) {
    return index == 0 && batch->surfaces->fd < MOST_FDS ? buffers[batch->surfaces->fd] : NULL;
}

/* The bytes of a pixel in each plane. Planes after the first have half the width and height. */
static const char *planes_of(uint32_t format) {
    switch (format) {
    case 1: case 88: return "\1";
    case 2: case 4: case 31: case 32: return "\1\1\1";
    case 6: case 7: case 33: case 34: return "\1\2";
    case 19: return "\4";
    default: return NULL;
    }
}

int NvBufSurfaceCreate(Batch **batch, uint32_t count, const Params *params) {
    LOCK;
    const char *bytes = planes_of(params->format);
    REQUIRE(count == 1 && bytes && params->memory == SURFACE_ARRAY);
    Surface surface = {.width = params->width, .height = params->height, .format = params->format, .layout = params->layout};
    Buffer buffer = {.image = {.count = strlen(bytes), .is_block_linear = params->layout}};
    for (unsigned i = 0; i < buffer.image.count; i++) {
        uint32_t width = i ? (params->width + 1) / 2 : params->width, rows = i ? (params->height + 1) / 2 : params->height;
        uint32_t pitch = (width * bytes[i] + 255) / 256 * 256;
        buffer.image.planes[i] = (ImagePlane){buffer.size, pitch + 64 * params->layout, width * bytes[i], rows};
        surface.planes.width[i] = width, surface.planes.height[i] = rows, surface.planes.bytes[i] = bytes[i];
        surface.planes.pitch[i] = pitch, surface.planes.offset[i] = buffer.size, surface.planes.size[i] = pitch * rows;
        buffer.size += (buffer.image.planes[i].pitch * rows + 4095) / 4096 * 4096;
    }
    REQUIRE(!is("real-egl") || (!bytes[1] && (buffer.texture = new_texture(buffer.image.planes, bytes[0]))));
    int fd = buffer.image.fd = memfd_create(IMAGE_MEMFD, MFD_CLOEXEC);
    REQUIRE(fd >= 0 && fd < MOST_FDS && !ftruncate(fd, buffer.size));
    REQUIRE((buffer.bytes = mmap(NULL, buffer.size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)) != MAP_FAILED);
    surface.planes.count = buffer.image.count, surface.pitch = surface.planes.pitch[0];
    surface.fd = fd, surface.size = buffer.size;
    *(buffers[fd] = malloc(sizeof buffer)) = buffer;
    *(*batch = malloc(sizeof(Batch))) = (Batch){params->gpu, 1, .memory = SURFACE_ARRAY, .surfaces = malloc(sizeof surface)};
    *(*batch)->surfaces = surface;
    return 0;
}

int NvBufSurfaceDestroy(Batch *batch) {
    LOCK;
    Buffer *buffer = buffer_of(batch, 0);
    REQUIRE(buffer);
    buffers[buffer->image.fd] = NULL;
    munmap(buffer->bytes, buffer->size);
    close(buffer->image.fd);
    free(buffer), free(batch->surfaces), free(batch);
    return 0;
}

int NvBufSurfaceMapEglImage(Batch *batch, int index) {
    LOCK;
    Buffer *buffer = buffer_of(batch, index);
    REQUIRE(buffer && !batch->surfaces->egl_image && !is("thor") && !is("no-egl"));
    void *image = buffer->texture ? new_egl_image(buffer->texture) : memcpy(malloc(sizeof(Image)), &buffer->image, sizeof(Image));
    REQUIRE((batch->surfaces->egl_image = image));
    made++, live++;
    return 0;
}

int NvBufSurfaceUnMapEglImage(Batch *batch, int index) {
    LOCK;
    REQUIRE(index == 0 && batch->surfaces->egl_image);
    if (is("real-egl")) REQUIRE(destroy_egl_image(batch->surfaces->egl_image));
    else free(batch->surfaces->egl_image);
    batch->surfaces->egl_image = NULL;
    live--;
    return 0;
}

#if RELEASE >= 8
int NvBufSurfaceMapNvmmBuffer(void) { return FAILED; }

int NvBufSurfaceMapCudaBuffer(Batch *batch, int index) {
    LOCK;
    Buffer *buffer = buffer_of(batch, index);
    void *resource;
    EglFrame frame;
    REQUIRE(buffer && !batch->surfaces->cuda && is("thor"));
    REQUIRE(!DRIVER(cuGraphicsEGLRegisterImage, (void **, Image *, unsigned), &resource, &buffer->image, 0));
    REQUIRE(!DRIVER(cuGraphicsResourceGetMappedEglFrame, (EglFrame *, void *, unsigned, unsigned), &frame, resource, 0, 0));
    /* For a block-linear surface, Thor's data pointer is one for the CPU. */
    *(batch->surfaces->cuda = malloc(sizeof(CudaBuffer))) = (CudaBuffer){
        .data = frame.is_pitched ? frame.planes[0] : buffer->bytes,
        .mipmap = frame.is_pitched ? NULL : resource,
        .resource = resource,
    };
    made++, live++;
    return 0;
}

int NvBufSurfaceUnMapCudaBuffer(Batch *batch, int index) {
    LOCK;
    REQUIRE(index == 0 && batch->surfaces->cuda);
    REQUIRE(!DRIVER(cuGraphicsUnregisterResource, (void *), batch->surfaces->cuda->resource));
    free(batch->surfaces->cuda);
    batch->surfaces->cuda = NULL;
    live--;
    return 0;
}
#endif

static int map_all(Batch *batch, int index, int plane, bool is_mapped) {
    LOCK;
    Buffer *buffer = buffer_of(batch, index);
    REQUIRE(buffer && plane == -1 && !batch->surfaces->mapped[0] == is_mapped);
    for (unsigned i = 0; i < buffer->image.count; i++)
        batch->surfaces->mapped[i] = is_mapped ? buffer->bytes + buffer->image.planes[i].offset : NULL;
    return 0;
}

int NvBufSurfaceMap(Batch *batch, int index, int plane, unsigned access) {
    return access <= 2 ? map_all(batch, index, plane, true) : FAILED;
}

int NvBufSurfaceUnMap(Batch *batch, int index, int plane) { return map_all(batch, index, plane, false); }

int NvBufSurfaceSyncForCpu(Batch *batch, int index, int plane) {
    return index == 0 && plane == -1 && batch->surfaces->mapped[0] ? 0 : FAILED;
}

int NvBufSurfaceSyncForDevice(Batch *batch, int index, int plane) { return NvBufSurfaceSyncForCpu(batch, index, plane); }

static int copy_plane(char *raw, int index, unsigned at, unsigned width, unsigned height, Batch *batch, bool is_in) {
    LOCK;
    Buffer *buffer = buffer_of(batch, index);
    REQUIRE(buffer && at < buffer->image.count);
    const ImagePlane *plane = &buffer->image.planes[at];
    unsigned bytes = batch->surfaces->planes.bytes[at];
    REQUIRE(width * bytes == plane->row_bytes && height == plane->rows);
    for (size_t row = 0; row < height; row++, raw += plane->row_bytes) {
        char *own = buffer->bytes + plane->offset + row * plane->pitch;
        memcpy(is_in ? own : raw, is_in ? raw : own, plane->row_bytes);
    }
    return !is_in || !buffer->texture || fill_texture(buffer->texture, plane, bytes, buffer->bytes) ? 0 : FAILED;
}

int Raw2NvBufSurface(char *raw, unsigned index, unsigned plane, unsigned width, unsigned height, Batch *batch) {
    return copy_plane(raw, index, plane, width, height, batch, true);
}

int NvBufSurface2Raw(Batch *batch, unsigned index, unsigned plane, unsigned width, unsigned height, char *raw) {
    return copy_plane(raw, index, plane, width, height, batch, false);
}

void pretendCountMappings(unsigned *ever, unsigned *now) {
    LOCK;
    *ever = made, *now = live;
}
