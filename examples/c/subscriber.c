// Prints a line for each frame at an address, until the stream ends.
//
//   subscriber ADDRESS

#include <cudaipc.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static void describe(const cudaipc_frame *frame) {
    const cudaipc_format *format = frame->format;
    printf("frame %" PRIu64 ": ", frame->sequence);
    if (format->pixel_format) {
        printf("%s %" PRIu32 "x%" PRIu32, format->pixel_format, format->width, format->height);
    } else {
        printf("a tensor of %zu bytes", frame->planes[0].row_bytes);
    }

    const uint8_t *bytes = frame->planes[0].host_data;
    if (!bytes) printf(", on GPU %" PRId32, frame->device);
    else if (frame->planes[0].row_bytes) printf(", first byte %d", bytes[0]);

    for (size_t i = 0; i < frame->meta_count; i++) {
        const cudaipc_value *meta = &frame->metas[i], *x = cudaipc_value_find(meta, "x");
        if (x && !strcmp(meta->name, "region-of-interest")) printf(", square at x=%g", x->number);
    }
    printf("\n");
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: subscriber ADDRESS\n");
        return 2;
    }
    cudaipc_subscriber *subscriber;
    cudaipc_status status = cudaipc_subscriber_new(argv[1], NULL, &subscriber);
    while (status == CUDAIPC_OK) {
        const cudaipc_frame *frame;
        status = cudaipc_subscriber_next(subscriber, CUDAIPC_FOREVER, &frame);
        if (frame) describe(frame);
        cudaipc_frame_release(frame, NULL);
    }
    if (status != CUDAIPC_END) fprintf(stderr, "%s\n", cudaipc_last_error());
    cudaipc_subscriber_free(subscriber);
    return status != CUDAIPC_END;
}
