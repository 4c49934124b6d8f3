// Publishes 100 frames of a moving square, each with a region of interest, to one subscriber.
//
//   publisher ADDRESS                                draws straight into shared memory: no copy
//   publisher ADDRESS mmap|legacy|pinned|host        sends a copy, in that kind of memory

#include <cudaipc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WIDTH = 640, HEIGHT = 480, SIDE = 64, TOP = (HEIGHT - SIDE) / 2, FRAMES = 100, RATE = 25 };

static void check(cudaipc_status status) {
    if (status != CUDAIPC_OK) {
        fprintf(stderr, "%s\n", cudaipc_last_error());
        exit(1);
    }
}

static cudaipc_ipc_mode mode_named(const char *name) {
    if (!strcmp(name, "mmap")) return CUDAIPC_IPC_MODE_MMAP;
    if (!strcmp(name, "legacy")) return CUDAIPC_IPC_MODE_LEGACY;
    if (!strcmp(name, "pinned")) return CUDAIPC_IPC_MODE_PINNED;
    if (!strcmp(name, "host")) return CUDAIPC_IPC_MODE_HOST;
    return CUDAIPC_IPC_MODE_AUTO;
}

static void draw(const cudaipc_plane *plane, int shade, int left) {
    for (int y = 0; y < HEIGHT; y++) {
        uint8_t *row = (uint8_t *)plane->data + y * plane->pitch;
        memset(row, shade, WIDTH);
        if (y >= TOP && y < TOP + SIDE) memset(row + left, 255, SIDE);
    }
}

int main(int argc, char **argv) {
    cudaipc_ipc_mode mode = argc == 3 ? mode_named(argv[2]) : CUDAIPC_IPC_MODE_AUTO;
    if (argc != 2 && mode == CUDAIPC_IPC_MODE_AUTO) {
        fprintf(stderr, "usage: publisher ADDRESS [mmap|legacy|pinned|host]\n");
        return 2;
    }
    cudaipc_publisher_options options = {
        .size = sizeof options, .delivery = CUDAIPC_DELIVERY_LOSSLESS, .ipc_mode = mode};
    cudaipc_publisher *publisher;
    check(cudaipc_publisher_new(argv[1], &options, &publisher));
    check(cudaipc_publisher_wait_for_subscribers(publisher, 1, CUDAIPC_FOREVER));

    cudaipc_format format = {.size = sizeof format, .pixel_format = "GRAY8",
                             .width = WIDTH, .height = HEIGHT, .rate_frames = RATE};
    for (int number = 0; number < FRAMES; number++) {
        int left = 4 * number;
        cudaipc_value box[] = {
            {.name = "x", .type = CUDAIPC_VALUE_INT, .integer = left},
            {.name = "y", .type = CUDAIPC_VALUE_INT, .integer = TOP},
            {.name = "width", .type = CUDAIPC_VALUE_INT, .integer = SIDE},
            {.name = "height", .type = CUDAIPC_VALUE_INT, .integer = SIDE},
        };
        cudaipc_value region = {
            .name = "region-of-interest", .type = CUDAIPC_VALUE_MAP, .items = box, .length = 4};
        cudaipc_frame_options extras = {.size = sizeof extras, .metas = &region, .meta_count = 1,
                                        .has_pts = true, .pts_ns = number * 1000000000ull / RATE};

        if (mode == CUDAIPC_IPC_MODE_AUTO) {
            cudaipc_loan *loan;
            check(cudaipc_publisher_loan(publisher, &format, CUDAIPC_LOCATION_HOST, &loan));
            draw(&loan->planes[0], number, left);
            check(cudaipc_publisher_publish(publisher, loan, &extras));
        } else {
            static uint8_t pixels[HEIGHT][WIDTH];
            cudaipc_plane plane = {.data = pixels, .pitch = WIDTH};
            draw(&plane, number, left);
            check(cudaipc_publisher_send(publisher, &format, CUDAIPC_LOCATION_HOST, &plane, 1,
                                         &extras));
        }
    }
    check(cudaipc_publisher_finish(publisher, CUDAIPC_FOREVER));
    cudaipc_publisher_free(publisher);
}
