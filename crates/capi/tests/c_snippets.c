// Runs the C snippets of docs/c.md, which programs.rs has put in files, each among what it takes as given.

#include "check.h"

static char seen[64];

// A stream of one frame, which has ended.
static void open_camera(void) {
    OK(cudaipc_publisher_new("cam0", NULL, &publisher));
    OK(send_gray(NULL));
    OK(cudaipc_publisher_finish(publisher, PATIENCE));
}

// Gives a frame of the camera, and leaves `publisher` and `subscriber` as the two ends of a new stream.
static const cudaipc_frame *camera_frame(void) {
    open_camera();
    OK(cudaipc_subscriber_new("cam0", NULL, &subscriber));
    const cudaipc_frame *input = next_from(subscriber);
    open_both();
    return input;
}

static void process(const void *data, size_t pitch, void *on) {
    CHECK(on == stream && pitch >= 4);
    strncat(seen, data, 4);
}

static void the_c_snippet_subscribes(void) {
    open_camera();
#include "subscribe.inc"
    CHECK(!strcmp(seen, "abcd"));
}

static void the_c_snippet_selects(void) {
    open_camera();
    cudaipc_subscriber *cameras[2];
    const size_t count = 2;
    OK(cudaipc_subscriber_new("absent", NULL, &cameras[0]));
    OK(cudaipc_subscriber_new("cam0", NULL, &cameras[1]));
#include "select.inc"
    CHECK(!strcmp(seen, "abcd") && camera == 1);
}

static void detect(const void *input, size_t rows, void *on, double *box) {
    CHECK(input && rows == 1 && on == stream);
    memcpy(box, (double[]){160, 0, 640, 320}, 4 * sizeof *box);
}

static void the_c_snippet_converts(void) {
    const cudaipc_frame *frames[] = {NULL, camera_frame()};
    const size_t count = 2;
    double box[4];
#include "convert.inc"
    CHECK(box[0] == 1 && box[1] == 0 && box[2] == 4 && box[3] == 1);
}

static void render(void *data, size_t pitch, void *on) {
    CHECK(pitch >= 4 * 1920);
    CUDA(cuMemcpyAsync, data, "rgba", (size_t)4, on);
}

static void the_c_snippet_publishes(void) {
    open_gpu();
    open_both();
#include "publish.inc"
    static char pixels[1080][1920][4];
    OK(cudaipc_frame_download(next_from(subscriber), pixels, sizeof pixels));
    CHECK(!memcmp(pixels, "rgba", 4));
}

static void the_c_snippet_filters(void) {
    const cudaipc_frame *input = frame = camera_frame();
    cudaipc_plane planes[] = {{.data = "ABCDEFGH"}};
#include "filter.inc"
    CHECK(SAME_ID(next_from(subscriber)->id, input->id) && !memcmp(frame->planes[0].data, "ABCD", 4));
}

static void the_c_snippets_send_and_join_results(void) {
    cudaipc_publisher *results;
    OK(cudaipc_publisher_new("cam0", NULL, &publisher));
    OK(cudaipc_publisher_new("cam0.boxes", NULL, &results));
    OK(send_gray(NULL));
    OK(cudaipc_subscriber_new("cam0", NULL, &subscriber));
    next_from(subscriber);
#include "send-results.inc"
#include "join-results.inc"
    CHECK(side(next_from(subscriber), 0, "width") == 64);
}

static void the_c_snippet_sends_sound(void) {
    open_both();
    const int16_t samples[480][2] = {{1, -1}};
#include "media.inc"
    CHECK(next_from(subscriber)->format->shape[0] == 480 && frame->duration_ns == 10000000);
    CHECK(!memcmp(frame->planes[0].data, samples, sizeof samples));
}

int main(int argc, char **argv) {
    CASE(the_c_snippet_subscribes);
    CASE(the_c_snippet_selects);
    CASE(the_c_snippet_converts);
    CASE(the_c_snippet_publishes);
    CASE(the_c_snippet_filters);
    CASE(the_c_snippets_send_and_join_results);
    CASE(the_c_snippet_sends_sound);
    CHECK(!"a known case");
}
