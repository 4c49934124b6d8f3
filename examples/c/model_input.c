// Makes letterboxed float16 batches of several streams, as a detector takes them, until all have ended.
//
//   model_input ADDRESS...

#include <cudaipc.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { SIDE = 320, MOST = 64 };

static cudaipc_status check(cudaipc_status status) {
    if (status < 0) {
        fprintf(stderr, "%s\n", cudaipc_last_error());
        exit(1);
    }
    return status;
}

// Stands for the model, which would read batch->data. Its one box is all of each row.
static void detect(const cudaipc_batch *batch, const cudaipc_frame *const *frames) {
    const size_t *shape = batch->shape;
    for (size_t row = 0; row < shape[0]; row++) {
        size_t camera = batch->rows[row].frame;
        double box[] = {0, 0, SIDE, SIDE};
        check(cudaipc_batch_to_frame(batch, row, box));
        printf("camera %zu, frame %" PRIu64 ": row %zu of %zux%zux%zux%zu shows (%g, %g) to (%g, %g)\n",
               camera, frames[camera]->sequence, row, shape[0], shape[1], shape[2], shape[3], box[0],
               box[1], box[2], box[3]);
    }
}

int main(int argc, char **argv) {
    size_t count = argc - 1;
    if (count < 1 || count > MOST) {
        fprintf(stderr, "usage: model_input ADDRESS... (at most %d)\n", MOST);
        return 2;
    }
    cudaipc_subscriber *cameras[MOST];
    cudaipc_selector *selector;
    check(cudaipc_selector_new(&selector));
    for (size_t i = 0; i < count; i++) {
        check(cudaipc_subscriber_new(argv[i + 1], NULL, &cameras[i]));
        check(cudaipc_selector_add(selector, cameras[i], NULL));
    }
    cudaipc_converter_options options = {
        .size = sizeof options, .width = SIDE, .height = SIDE, .dtype = "float16", .fit = "letterbox"};
    cudaipc_converter *converter;
    check(cudaipc_converter_new(&options, &converter));

    const cudaipc_frame *frames[MOST] = {NULL};
    for (size_t left = count, waiting = 0; left > 0 || waiting > 0;) {
        size_t camera;
        const cudaipc_frame *frame = NULL;
        int32_t timeout = waiting ? 0 : CUDAIPC_FOREVER;
        if (left && check(cudaipc_selector_next(selector, timeout, &camera, &frame)) == CUDAIPC_END) {
            cudaipc_subscriber_free(cameras[camera]);
            left--;
        }
        // A batch is complete when no other frame is ready, or when a camera has a second one.
        if (waiting && (!frame || frames[camera])) {
            const cudaipc_batch *batch;
            check(cudaipc_converter_convert(converter, frames, count, NULL, &batch));
            detect(batch, frames);
            cudaipc_batch_free(batch);
            for (size_t i = 0; i < count; i++) {
                cudaipc_frame_release(frames[i], NULL);
                frames[i] = NULL;
            }
            waiting = 0;
        }
        if (frame) {
            frames[camera] = frame;
            waiting++;
        }
    }
    cudaipc_converter_free(converter);
    cudaipc_selector_free(selector);
}
