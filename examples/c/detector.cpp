// Finds the bright part of each frame in a small copy, and publishes its box as that frame's result.
// A subscriber that names RESULTS_ADDRESS among its results gets each box on its frame.
//
//   detector ADDRESS RESULTS_ADDRESS

#include <cudaipc.hpp>

#include <iostream>

namespace {

// This stands in for a model. It gives the box around the white pixels of a grey picture.
std::optional<cudaipc::Box> detect(const cudaipc::Batch &batch) {
    auto *pixels = static_cast<const uint8_t *>(batch->data);
    const int height = static_cast<int>(batch->shape[2]), width = static_cast<int>(batch->shape[3]);
    std::optional<cudaipc::Box> found;
    for (int y = 0; y < height; y++) {
        for (int x = 0; x < width; x++) {
            if (pixels[y * width + x] < 240) continue;
            auto [x1, y1, x2, y2] = found.value_or(cudaipc::Box{1.0 * x, 1.0 * y, 0, 0});
            found = {std::min(x1, 1.0 * x), y1, std::max(x2, x + 1.0), std::max(y2, y + 1.0)};
        }
    }
    return found;
}

} // namespace

int main(int argc, char **argv) try {
    if (argc != 3) throw std::runtime_error("usage: detector ADDRESS RESULTS_ADDRESS");
    cudaipc::ConverterOptions input;
    input.width = input.height = 160;
    input.format = "GRAY8";
    input.fit = "letterbox";
    input.device = "cpu";
    cudaipc::Converter converter(input);

    // Only a subscriber that waits for results with no time-out can hold this up.
    cudaipc::PublisherOptions lossless;
    lossless.delivery = CUDAIPC_DELIVERY_LOSSLESS;
    cudaipc::Publisher results(argv[2], lossless);

    for (cudaipc::Frame &frame : cudaipc::Subscriber(argv[1])) {
        cudaipc::Batch batch = converter.convert(frame);
        std::vector<cudaipc::Meta> boxes;
        if (auto found = detect(batch)) {
            auto [x1, y1, x2, y2] = batch.to_frame(0, *found);
            boxes.push_back({"region-of-interest",
                             {{"x", x1}, {"y", y1}, {"width", x2 - x1}, {"height", y2 - y1}, {"label", "bright"}}});
        }
        results.send_results(frame, boxes);
    }
    results.finish();
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
