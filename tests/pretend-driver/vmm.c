/* Virtual memory management: allocations that are shared as descriptors and mapped by hand. */
#include "driver.h"
#include <fcntl.h>

static const char NAME[] = "pretend-cuda-vmm";
#ifdef _WIN32
enum { HANDLE_TYPE = 2 }; /* CU_MEM_HANDLE_TYPE_WIN32 */
typedef intptr_t Exported;
#else
enum { HANDLE_TYPE = 1 }; /* CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR */
typedef int Exported;
#endif

typedef struct { int type, id; } Location;
typedef struct { uint32_t length; void *unused[3], *security, *quality; } ObjectAttributes;
/* The leading fields. */
typedef struct { int type, handle_types; Location location; ObjectAttributes *win32; } Properties;
typedef struct { Location location; int access; } Access;

static Result check_location(Location location) {
    REQUIRE(location.type == 1, INVALID_VALUE); /* CU_MEM_LOCATION_TYPE_DEVICE */
    return check_device(location.id);
}

API cuMemGetAllocationGranularity(size_t *granularity, const Properties *properties, int option) {
    ENTER(NEEDS_INIT);
    (void)option;
    *granularity = GRANULARITY;
    return check_location(properties->location);
}

API cuMemCreate(Backing **handle, size_t size, const Properties *properties, uint64_t flags) {
    ENTER(NEEDS_INIT);
    TRY(check_location(properties->location));
    REQUIRE(properties->type == 1, INVALID_VALUE); /* CU_MEM_ALLOCATION_TYPE_PINNED */
    REQUIRE(size % GRANULARITY == 0 && flags == 0, INVALID_VALUE);
#ifdef _WIN32
    const ObjectAttributes *win32 = properties->win32;
    REQUIRE(!(properties->handle_types & ~HANDLE_TYPE), INVALID_VALUE);
    REQUIRE(!properties->handle_types || (win32 && win32->length == sizeof *win32 && win32->security), INVALID_VALUE);
#endif
    TRY(create_backing(handle, NAME, size, properties->location.id));
    (*handle)->shareable = properties->handle_types & HANDLE_TYPE;
    return SUCCESS;
}

API cuMemRelease(Backing *handle) {
    ENTER(NEEDS_INIT);
    REQUIRE(find_backing(handle), INVALID_VALUE);
    handle->released = true;
    release_backing(handle);
    return SUCCESS;
}

API cuMemExportToShareableHandle(Exported *fd, Backing *handle, int type, uint64_t flags) {
    ENTER(NEEDS_INIT);
    REQUIRE(find_backing(handle) && handle->shareable, INVALID_VALUE);
    REQUIRE(type == HANDLE_TYPE && flags == 0, INVALID_VALUE);
    *fd = fcntl(handle->fd, F_DUPFD_CLOEXEC, 0);
    return *fd >= 0 ? SUCCESS : OPERATING_SYSTEM;
}

API cuMemImportFromShareableHandle(Backing **handle, intptr_t fd, int type) {
    ENTER(NEEDS_INIT);
    REQUIRE(type == HANDLE_TYPE, INVALID_VALUE);
    return adopt_backing(handle, NAME, fcntl(fd, F_DUPFD_CLOEXEC, 0));
}

API cuMemAddressReserve(char **pointer, size_t size, size_t alignment, char *hint, uint64_t flags) {
    ENTER(NEEDS_INIT);
    (void)hint;
    REQUIRE(size && size % GRANULARITY == 0 && !(alignment & (alignment - 1)) && flags == 0, INVALID_VALUE);
    REQUIRE(size <= SIZE_MAX / 4, OUT_OF_MEMORY);
    *pointer = reserve_addresses(size, alignment > GRANULARITY ? alignment : GRANULARITY);
    REQUIRE(*pointer, OUT_OF_MEMORY);
    add_range(RESERVED, *pointer, size);
    return SUCCESS;
}

static bool is_exactly(const Range *range, const char *base, size_t size) {
    return range && range->base == base && range->size == size;
}

API cuMemAddressFree(char *pointer, size_t size) {
    ENTER(NEEDS_INIT);
    REQUIRE(is_exactly(find_range(RESERVED, pointer, 1), pointer, size), INVALID_VALUE);
    REQUIRE(!find_range(MAPPED, pointer, size), INVALID_VALUE);
    return free_range(RESERVED, pointer);
}

API cuMemMap(char *pointer, size_t size, size_t offset, Backing *handle, uint64_t flags) {
    ENTER(NEEDS_INIT);
    REQUIRE(find_backing(handle) && size == handle->size && offset == 0 && flags == 0, INVALID_VALUE);
    REQUIRE(contains(find_range(RESERVED, pointer, 1), pointer, size), INVALID_VALUE);
    REQUIRE((uintptr_t)pointer % GRANULARITY == 0 && !find_range(MAPPED, pointer, size), INVALID_VALUE);
    return map_backing(MAPPED, pointer, handle);
}

API cuMemUnmap(char *pointer, size_t size) {
    ENTER(NEEDS_INIT);
    REQUIRE(is_exactly(find_range(MAPPED, pointer, 1), pointer, size), INVALID_VALUE);
    return free_range(MAPPED, pointer);
}

API cuMemSetAccess(char *pointer, size_t size, const Access *access, size_t count) {
    ENTER(NEEDS_INIT);
    Range *range = find_range(MAPPED, pointer, 1);
    REQUIRE(is_exactly(range, pointer, size) && count == 1, INVALID_VALUE);
    TRY(check_location(access->location));
    int device = access->location.id, owner = range->backing->device;
    REQUIRE(device == owner || are_peers(device, owner), PEER_ACCESS_UNSUPPORTED);
    range->access[device] = access->access;
    return SUCCESS;
}
