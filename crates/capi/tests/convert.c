// The converter, and subscribers that ask for a format.

#include "check.h"

#define NEAR(value, wanted) ((value) - (wanted) < 1e-3 && (wanted) - (value) < 1e-3)

static cudaipc_converter *converter;
static const cudaipc_batch *batch;

// An RGB frame of 8x4. Its left half is (255, 51, 0), and its right half (0, 102, 255).
static const cudaipc_frame *halves(const cudaipc_value *meta) {
    uint8_t pixels[4][8][3];
    for (int i = 0; i < 32; i++) memcpy(pixels[i / 8][i % 8], i % 8 < 4 ? "\xff\x33\0" : "\0\x66\xff", 3);
    cudaipc_format format = {sizeof format, "RGB", .width = 8, .height = 4};
    cudaipc_frame_options options = {sizeof options, .metas = meta, .meta_count = !!meta};
    OK(cudaipc_publisher_send(publisher, &format, 0, &(cudaipc_plane){.data = pixels}, 1, &options));
    OK(cudaipc_subscriber_next(subscriber, PATIENCE, &frame));
    return frame;
}

static void frames_become_a_letterboxed_and_normalised_batch_and_boxes_map_back(void) {
    open_both();
    const double mean[] = {0.5, 0.2, 0}, std = 0.5, pad = 51;
    cudaipc_converter_options options = {
        sizeof options, 4, 4, .format = "bgr", .dtype = " Float32", .fit = "letterbox", .pad = &pad,
        .pad_count = 1, .mean = mean, .mean_count = 3, .std = &std, .std_count = 1};
    OK(cudaipc_converter_new(&options, &converter));
    const cudaipc_frame *frames[] = {NULL, halves(NULL), NULL, halves(NULL)};
    OK(cudaipc_converter_convert(converter, frames, 4, NULL, &batch));
    for (int i = 0; i < 4; i++) cudaipc_frame_release(frames[i], NULL);
    cudaipc_converter_free(converter);

    CHECK(!memcmp(batch->shape, (size_t[]){2, 3, 4, 4}, sizeof batch->shape));
    CHECK(!memcmp(batch->strides, (size_t[]){192, 64, 16, 4}, sizeof batch->strides));
    CHECK(batch->type_code == 2 && batch->type_bits == 32 && batch->device == -1 && !batch->location);
    CHECK(batch->rows[0].frame == 1 && batch->rows[1].frame == 3 && batch->rows[1].scale[0] == 2);
    float(*rows)[3][4][4] = batch->data;
    CHECK(NEAR(rows[1][0][1][0], -1) && NEAR(rows[1][1][1][0], 0) && NEAR(rows[1][2][1][0], 2));
    CHECK(NEAR(rows[1][0][2][3], 1) && NEAR(rows[1][0][0][0], -0.6) && NEAR(rows[1][2][3][3], 0.4));
    double box[] = {1, 0, 3, 2};
    OK(cudaipc_batch_to_frame(batch, 1, box));
    CHECK(box[0] == 2 && box[1] == 0 && box[2] == 6 && box[3] == 2);
    INVALID(cudaipc_batch_to_frame(batch, 2, box), "no row 2");
    cudaipc_batch_free(batch);
}

static void crops_and_a_crop_meta_choose_what_is_converted(void) {
    open_both();
    cudaipc_converter_options options = {sizeof options, 2, 2, .layout = "hwc"};
    OK(cudaipc_converter_new(&options, &converter));
    const cudaipc_frame *frames[] = {NULL, halves(NULL)};
    cudaipc_crop crops[] = {{1, {5, 0, 8, 4}}, {1, {0, 0, 3, 4}}, {0, {0, 0, 1, 1}}};
    cudaipc_batch_options call = {sizeof call, .crops = crops, .crop_count = 2};
    OK(cudaipc_converter_convert(converter, frames, 2, &call, &batch));
    CHECK(batch->shape[0] == 2 && batch->rows[0].bounds[0] == 5 && !memcmp(batch->data, "\0\x66\xff", 3));
    CHECK(!memcmp((char *)batch->data + batch->strides[0], "\xff\x33\0", 3));
    call.crop_count = 3;
    INVALID(cudaipc_converter_convert(converter, frames, 2, &call, &batch), "no such frame");
    call = (cudaipc_batch_options){sizeof call, .has_crops = true};
    OK(cudaipc_converter_convert(converter, frames, 2, &call, &batch));
    CHECK(batch->shape[0] == 0);

    cudaipc_value fields[] = {{.name = "x", CUDAIPC_VALUE_INT, 5}, {.name = "y", CUDAIPC_VALUE_INT, 0},
                              {.name = "width", CUDAIPC_VALUE_INT, 3}, {.name = "height", CUDAIPC_VALUE_INT, 4}};
    halves(&(cudaipc_value){"crop", CUDAIPC_VALUE_MAP, .items = fields, .length = 4});
    OK(cudaipc_converter_convert(converter, &frame, 1, NULL, &batch));
    CHECK(!memcmp(batch->data, "\0\x66\xff", 3));
}

static void a_batch_goes_into_the_callers_array_dense_or_with_gaps(void) {
    open_both();
    cudaipc_converter_options options = {sizeof options, .width = 4, .layout = "hwc"};
    OK(cudaipc_converter_new(&options, &converter));
    halves(NULL);
    char out[2][2][16];
    memset(out, '.', sizeof out);
    cudaipc_batch_options call = {sizeof call, .out = out, .out_size = 23};
    INVALID(cudaipc_converter_convert(converter, &frame, 1, &call, &batch), "needs 24");
    call.out_shape = (size_t[]){2, 2, 4, 3};
    INVALID(cudaipc_converter_convert(converter, &frame, 1, &call, &batch), "out_strides must not");
    call.out_strides = (size_t[]){32, 16, 3, 1};
    OK(cudaipc_converter_convert(converter, &frame, 1, &call, &batch));
    CHECK(batch->data == out && batch->strides[1] == 16);
    CHECK(!memcmp(out[0][1], "\xff\x33\0\xff\x33\0\0\x66\xff\0\x66\xff.....", 17));

    call = (cudaipc_batch_options){sizeof call, .out = out[1], .out_size = sizeof out[1]};
    OK(cudaipc_converter_convert(converter, &frame, 1, &call, &batch));
    CHECK(!memcmp(&out[1][1][2], "\0\x66\xff\0\x66\xff.", 7));
}

static void a_converters_bad_options_and_arguments_are_named(void) {
    cudaipc_converter_options options = {sizeof options, .fit = "fill"};
    INVALID(cudaipc_converter_new(&options, &converter), "stretch, letterbox, crop");
    options = (cudaipc_converter_options){sizeof options, .dtype = "float16", .mean = (double[]){0.5}};
    INVALID(cudaipc_converter_new(&options, &converter), "set mean_count");
    OK(cudaipc_converter_new(NULL, &converter));
    INVALID(cudaipc_converter_convert(NULL, NULL, 0, NULL, &batch), "converter must not");
    INVALID(cudaipc_converter_convert(converter, NULL, 1, NULL, &batch), "frames must not");
    open_both();
    halves(NULL);
    cudaipc_batch_options call = {sizeof call, .out_size = 96};
    INVALID(cudaipc_converter_convert(converter, &frame, 1, &call, &batch), "out is null");
    CHECK(!batch);
    cudaipc_batch_free(NULL);
    cudaipc_converter_free(NULL);
}

static uint64_t copies(void) {
    cudaipc_converter_stats stats = {.size = sizeof stats};
    OK(cudaipc_converter_get_stats(converter, &stats));
    return stats.copied;
}

static void expect_halves(const void *on_gpu) {
    char pixels[6];
    CUDA(cuMemcpyAsync, pixels, (const char *)on_gpu + 9, sizeof pixels, stream);
    CUDA(cuStreamSynchronize, stream);
    CHECK(!memcmp(pixels, "\xff\x33\0\0\x66\xff", 6));
}

static void on_the_pretend_device_a_conversion_is_queued_on_the_callers_stream(void) {
    static sem_t gate;
    open_gpu();
    cudaipc_publisher_options mmap = {sizeof mmap, .ipc_mode = CUDAIPC_IPC_MODE_MMAP};
    OK(cudaipc_publisher_new(address, &mmap, &publisher));
    OK(cudaipc_subscriber_new(address, NULL, &subscriber));
    cudaipc_converter_options options = {sizeof options, .layout = "hwc"};
    OK(cudaipc_converter_new(&options, &converter));
    halves(NULL);
    block(&gate);
    cudaipc_batch_options call = {sizeof call, .stream = stream};
    OK(cudaipc_converter_convert(converter, &frame, 1, &call, &batch));
    CHECK(batch->location == CUDAIPC_LOCATION_GPU && batch->context == context && !batch->device);
    char early[1];
    CUDA(cuMemcpyDtoH_v2, early, batch->data, sizeof early);
    CHECK(early[0] != '\xff');
    sem_post(&gate);
    expect_halves(batch->data);
    CHECK(!copies());

    char on_host[96];
    call.out = on_host, call.out_size = sizeof on_host;
    OK(cudaipc_converter_convert(converter, &frame, 1, &call, &batch));
    CHECK(!memcmp(on_host + 9, "\xff\x33\0\0\x66\xff", 6) && copies() == 1);
}

static void host_frames_are_uploaded_to_the_callers_context_and_counted(void) {
    open_gpu();
    open_both();
    CUDA(cuCtxCreate_v2, &context, 0, 0);
    CUDA(cuStreamCreate, &stream, 1);
    cudaipc_converter_options options = {sizeof options, .layout = "hwc", .context = context};
    OK(cudaipc_converter_new(&options, &converter));
    cudaipc_batch_options call = {
        sizeof call, .stream = stream, .out_location = CUDAIPC_LOCATION_GPU, .out_size = 96};
    CUDA(cuMemAlloc_v2, &call.out, call.out_size);
    halves(NULL);
    OK(cudaipc_converter_convert(converter, &frame, 1, &call, &batch));
    CHECK(batch->context == context && copies() == 1);
    expect_halves(call.out);

    options = (cudaipc_converter_options){sizeof options, .layout = "hwc", .device = "cuda"};
    OK(cudaipc_converter_new(&options, &converter));
    OK(cudaipc_converter_convert(converter, &frame, 1, NULL, &batch));
    CHECK(batch->context && batch->context != context && copies() == 1);
}

static void a_subscriber_gets_the_format_and_size_that_it_asks_for_as_counted_copies(void) {
    OK(cudaipc_publisher_new(address, NULL, &publisher));
    cudaipc_subscriber_options options = {sizeof options, .pixel_format = "BGRA", .width = 2, .height = 1};
    OK(cudaipc_subscriber_new(address, &options, &subscriber));
    halves(NULL);
    CHECK(!strcmp(frame->format->pixel_format, "BGRA") && frame->format->width == 2 && frame->is_copy);
    CHECK(!memcmp(frame->planes[0].data, "\0\x33\xff\xff\xff\x66\0\xff", 8) && received().copied == 1);

    options = (cudaipc_subscriber_options){sizeof options, .pixel_format = "RGB", .width = 8};
    OK(cudaipc_subscriber_new(address, &options, &subscriber));
    OK(cudaipc_subscriber_next(subscriber, PATIENCE, &frame));
    CHECK(!frame->is_copy && !received().copied);
}

int main(int argc, char **argv) {
    CASE(frames_become_a_letterboxed_and_normalised_batch_and_boxes_map_back);
    CASE(crops_and_a_crop_meta_choose_what_is_converted);
    CASE(a_batch_goes_into_the_callers_array_dense_or_with_gaps);
    CASE(a_converters_bad_options_and_arguments_are_named);
    CASE(on_the_pretend_device_a_conversion_is_queued_on_the_callers_stream);
    CASE(host_frames_are_uploaded_to_the_callers_context_and_counted);
    CASE(a_subscriber_gets_the_format_and_size_that_it_asks_for_as_counted_copies);
    CHECK(!"a known case");
}
