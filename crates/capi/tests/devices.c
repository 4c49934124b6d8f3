// Frames on another GPU than the publisher's, on the pretend driver with two devices.

#include "check.h"

static void *second;

// Publishes "abcdefgh" on the first GPU, and makes a context on the second.
static void publish_on_the_first(void) {
    setenv("PRETEND_CUDA_DEVICES", "2", 1);
    unsetenv("CUDA_VISIBLE_DEVICES");
    cudaipc_publisher_options options = {.size = sizeof options, .ipc_mode = CUDAIPC_IPC_MODE_MMAP};
    OK(cudaipc_publisher_new(address, &options, &publisher));
    OK(send_gray(NULL));
    CUDA(cuCtxCreate_v2, &second, 0, 1);
}

// The second GPU reads that from the start of the frame's last row.
static void ends_with(const char *row) {
    char found[8] = "";
    const char *start = (const char *)frame->planes[0].data + (frame->format->height - 1) * frame->planes[0].pitch;
    CUDA(cuMemcpyDtoH_v2, found, start, strlen(row));
    CHECK(!strcmp(found, row) && frame->device == 1 && frame->is_copy);
}

static void frames_are_copied_into_the_callers_context_on_another_gpu(void) {
    publish_on_the_first();
    cudaipc_subscriber_options options = {.size = sizeof options, .context = second, .device = " CUDA:1"};
    OK(cudaipc_subscriber_new(address, &options, &subscriber));
    CHECK(next_from(subscriber)->context == second && received().copied == 1);
    ends_with("efgh");

    options = (cudaipc_subscriber_options){.size = sizeof options, .device = "0"};
    OK(cudaipc_subscriber_new(address, &options, &subscriber));
    CHECK(next_from(subscriber)->device == 0 && !frame->is_copy && !received().copied);
}

static void a_conversion_runs_on_the_frames_gpu_and_its_result_is_copied(void) {
    publish_on_the_first();
    cudaipc_subscriber_options options = {.size = sizeof options, .pixel_format = "RGB", .device = "1"};
    OK(cudaipc_subscriber_new(address, &options, &subscriber));
    next_from(subscriber);
    ends_with("eeefff");
    CHECK(received().copied == 2);
}

static void a_device_that_cannot_be_used_is_named(void) {
    publish_on_the_first();
    cudaipc_subscriber_options options = {.size = sizeof options, .device = "cpu"};
    INVALID(cudaipc_subscriber_new(address, &options, &subscriber), "'cpu' is no GPU");
    options.device = "cuda:2";
    FAILS(cudaipc_subscriber_new(address, &options, &subscriber), CUDAIPC_ERROR_NO_GPU, "no GPU 2");
    options.device = "cuda", options.context = second;
    INVALID(cudaipc_subscriber_new(address, &options, &subscriber), "context is on GPU 1");
    options.device = NULL;
    OK(cudaipc_subscriber_new(address, &options, &subscriber));
    FAILS(cudaipc_subscriber_next(subscriber, PATIENCE, &frame), CUDAIPC_ERROR_NO_GPU, "set its device");
}

int main(int argc, char **argv) {
    CASE(frames_are_copied_into_the_callers_context_on_another_gpu);
    CASE(a_conversion_runs_on_the_frames_gpu_and_its_result_is_copied);
    CASE(a_device_that_cannot_be_used_is_named);
    CHECK(!"a known case");
}
