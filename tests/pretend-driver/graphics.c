/* The EGL images of the pretend Jetson library. A block-linear one can be read only as arrays. */
#include "driver.h"
#include "image.h"
#include <fcntl.h>

typedef struct Resource Resource;
typedef struct Array { Resource *resource; int plane; /* -1 for all of them. */ } Array;
struct Resource { Resource *next; Image image; char *base; Array whole, planes[3]; };

static Resource *resources;

static Result check_resource(const Resource *handle) {
    EACH(resource, resources) if (resource == handle) return SUCCESS;
    return INVALID_HANDLE;
}

API cuGraphicsEGLRegisterImage(Resource **handle, const Image *image, unsigned flags) {
    ENTER(NEEDS_CONTEXT);
    Backing *backing;
    REQUIRE(image && flags <= 2, INVALID_VALUE);
    TRY(adopt_backing(&backing, IMAGE_MEMFD, fcntl(image->fd, F_DUPFD_CLOEXEC, 0)));
    char *base = reserve_addresses(backing->size, GRANULARITY);
    Result result = base ? map_backing(OPENED, base, backing) : OUT_OF_MEMORY;
    release_backing(backing);
    TRY(result);
    Resource *resource = *handle = resources = NEW(Resource, resources, *image, .base = base);
    resource->whole = (Array){resource, image->count == 1 ? 0 : -1};
    for (int i = 0; i < 3; i++) resource->planes[i] = (Array){resource, i};
    return SUCCESS;
}

API cuGraphicsUnregisterResource(Resource *resource) {
    ENTER(NEEDS_CONTEXT);
    TRY(check_resource(resource));
    char *base = resource->base;
    UNLINK(resource, resources);
    free(resource);
    return free_range(OPENED, base);
}

API cuGraphicsResourceGetMappedEglFrame(EglFrame *frame, Resource *resource, unsigned index, unsigned level) {
    ENTER(NEEDS_CONTEXT);
    TRY(check_resource(resource));
    REQUIRE(index == 0 && level == 0, INVALID_VALUE);
    const Image *image = &resource->image;
    *frame = (EglFrame){.count = image->count, .is_pitched = !image->is_block_linear};
    if (frame->is_pitched) frame->pitch = image->planes[0].pitch;
    for (unsigned i = 0; i < image->count; i++)
        frame->planes[i] = frame->is_pitched ? (void *)(resource->base + image->planes[i].offset) : &resource->planes[i];
    return SUCCESS;
}

/* A resource stands for the mipmapped array that Thor's library makes. */
API cuMipmappedArrayGetLevel(Array **array, Resource *mipmap, unsigned level) {
    ENTER(NEEDS_CONTEXT);
    TRY(check_resource(mipmap));
    REQUIRE(level == 0, INVALID_VALUE);
    *array = &mipmap->whole;
    return SUCCESS;
}

API cuArrayGetPlane(Array **plane, Array *array, unsigned index) {
    ENTER(NEEDS_CONTEXT);
    REQUIRE(array->plane < 0 && index < array->resource->image.count, INVALID_VALUE);
    *plane = &array->resource->planes[index];
    return SUCCESS;
}

Result locate_array(char **start, size_t *pitch, const void *handle, size_t width, size_t height) {
    const Array *array = handle;
    REQUIRE(array && array->plane >= 0, INVALID_VALUE);
    TRY(check_resource(array->resource));
    ImagePlane plane = array->resource->image.planes[array->plane];
    REQUIRE(width <= plane.row_bytes && height <= plane.rows, INVALID_VALUE);
    *start = array->resource->base + plane.offset;
    *pitch = plane.pitch;
    return SUCCESS;
}
