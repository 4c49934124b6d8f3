/* The one device. */
#include "driver.h"
#include <stdio.h>

bool initialized;

API cuInit(unsigned flags) {
    ENTER(NEEDS_NOTHING);
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    REQUIRE(flags == 0, INVALID_VALUE);
    REQUIRE(!visible || (*visible && *visible != '-'), NO_DEVICE);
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
    *count = 1;
    return SUCCESS;
}

API cuDeviceGet(int *device, int ordinal) {
    ENTER(NEEDS_INIT);
    REQUIRE(ordinal == 0, INVALID_DEVICE);
    *device = 0;
    return SUCCESS;
}

API cuDeviceGetName(char *name, int size, int device) {
    ENTER(NEEDS_INIT);
    REQUIRE(device == 0, INVALID_DEVICE);
    snprintf(name, size, "Pretend GPU");
    return SUCCESS;
}

API cuDeviceGetUuid_v2(unsigned char *uuid, int device) {
    ENTER(NEEDS_INIT);
    REQUIRE(device == 0, INVALID_DEVICE);
    const char *text = getenv("PRETEND_CUDA_UUID");
    if (!text) text = "70726574-656e-6420-4750-552030303030";
    memset(uuid, 0, 16);
    for (int i = 0, used = 0; i < 16; i++, text += used) {
        text += strspn(text, "GPU-");
        if (!*text) break;
        REQUIRE(sscanf(text, "%2hhx%n", &uuid[i], &used) == 1, INVALID_VALUE);
    }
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
    REQUIRE(device == 0, INVALID_DEVICE);
    *value = attribute < sizeof values / sizeof *values ? values[attribute] : 0;
    return SUCCESS;
}

API cuDeviceCanAccessPeer(int *can, int device, int peer) {
    ENTER(NEEDS_INIT);
    REQUIRE(device == 0 && peer == 0, INVALID_DEVICE);
    *can = 0;
    return SUCCESS;
}
