/* The devices, and which of them this process sees. */
#include "driver.h"
#include <stdio.h>

bool initialized;
static int visible[MAX_DEVICES], visible_count;

static bool is_set_to(const char *variable, const char *value) {
    return getenv(variable) && !strcmp(getenv(variable), value);
}

Result check_device(int device) { return device >= 0 && device < visible_count ? SUCCESS : INVALID_DEVICE; }

int physical_device(int device) { return visible[device]; }

int visible_device(int physical) {
    for (int device = 0; device < visible_count; device++)
        if (visible[device] == physical) return device;
    return -1;
}

bool are_peers(int device, int other) { return device != other && !is_set_to("PRETEND_CUDA_PEER", "none"); }

bool peer_copies_corrupt(void) { return is_set_to("PRETEND_CUDA_PEER", "corrupt"); }

/* As in CUDA, the list ends at the first entry that names no device. */
API cuInit(unsigned flags) {
    ENTER(NEEDS_NOTHING);
    REQUIRE(flags == 0, INVALID_VALUE);
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    int present = is_set_to("PRETEND_CUDA_DEVICES", "2") ? 2 : 1, physical, used;
    for (list = list ? list : "0,1"; !initialized && sscanf(list, "%d%n", &physical, &used) == 1;) {
        if (physical < 0 || physical >= present || visible_device(physical) >= 0) break;
        visible[visible_count++] = physical;
        list += used + strspn(list + used, ",");
    }
    REQUIRE(visible_count > 0, NO_DEVICE);
    initialized = true;
    return SUCCESS;
}

API cuDriverGetVersion(int *version) {
    ENTER(NEEDS_NOTHING);
    *version = 13000;
    return SUCCESS;
}

API cuDeviceGetCount(int *count) {
    ENTER(NEEDS_INIT);
    *count = visible_count;
    return SUCCESS;
}

API cuDeviceGet(int *device, int ordinal) {
    ENTER(NEEDS_INIT);
    TRY(check_device(ordinal));
    *device = ordinal;
    return SUCCESS;
}

API cuDeviceGetName(char *name, int size, int device) {
    ENTER(NEEDS_INIT);
    TRY(check_device(device));
    snprintf(name, size, "Pretend GPU");
    return SUCCESS;
}

API cuDeviceGetUuid_v2(unsigned char *uuid, int device) {
    ENTER(NEEDS_INIT);
    TRY(check_device(device));
    const char *text = getenv("PRETEND_CUDA_UUID");
    if (!text) text = "70726574-656e-6420-4750-552030303030";
    memset(uuid, 0, 16);
    for (int i = 0, used = 0; i < 16; i++, text += used) {
        text += strspn(text, "GPU-");
        if (!*text) break;
        REQUIRE(sscanf(text, "%2hhx%n", &uuid[i], &used) == 1, INVALID_VALUE);
    }
    uuid[15] += physical_device(device);
    return SUCCESS;
}
ALIAS(cuDeviceGetUuid, cuDeviceGetUuid_v2);

API cuDeviceGetAttribute(int *value, unsigned attribute, int device) {
    static const int values[] = {
        [14] = PITCH, /* TEXTURE_ALIGNMENT */
        [19] = 1,     /* CAN_MAP_HOST_MEMORY */
        [41] = 1,     /* UNIFIED_ADDRESSING */
        [51] = 32,    /* TEXTURE_PITCH_ALIGNMENT */
        [75] = 9,     /* COMPUTE_CAPABILITY_MAJOR */
        [91] = 1,     /* CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM */
        [99] = 1,     /* HOST_REGISTER_SUPPORTED */
        [102] = 1,    /* VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED */
        [103] = 1,    /* HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED */
        [113] = 1,    /* READ_ONLY_HOST_REGISTER_SUPPORTED */
    };
    ENTER(NEEDS_INIT);
    TRY(check_device(device));
    *value = attribute < sizeof values / sizeof *values ? values[attribute] : 0;
    if (attribute == 18) *value = getenv("PRETEND_CUDA_INTEGRATED") != NULL;
    return SUCCESS;
}

API cuDeviceCanAccessPeer(int *can, int device, int peer) {
    ENTER(NEEDS_INIT);
    TRY(check_device(device));
    TRY(check_device(peer));
    *can = are_peers(device, peer);
    return SUCCESS;
}
