// Sums the middle row of each frame. A frame on the GPU is read through its device pointer, on a
// stream of this program's own, as OpenCV or TensorRT would read it.
//
//   consumer ADDRESS

#include <cudaipc.hpp>
#include <dlfcn.h>

#include <iostream>
#include <numeric>

namespace {

// Calls the CUDA driver by name, so that this example builds with no toolkit.
template <typename... Arguments> void cuda(const char *name, Arguments... arguments) {
    static void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    auto call = reinterpret_cast<int (*)(Arguments...)>(driver ? dlsym(driver, name) : nullptr);
    if (!call || call(arguments...) != 0) throw std::runtime_error(std::string(name) + " failed");
}

std::vector<uint8_t> middle_row(const cudaipc::Frame &frame) {
    const cudaipc_plane &plane = frame->planes[0];
    auto *row = static_cast<const uint8_t *>(plane.data) + plane.rows / 2 * plane.pitch;
    if (frame->location == CUDAIPC_LOCATION_HOST) return {row, row + plane.row_bytes};

    static void *stream;
    if (!stream) {
        cuda("cuCtxPushCurrent_v2", frame->context);
        cuda("cuStreamCreate", &stream, /* non-blocking */ 1u);
    }
    std::vector<uint8_t> copy(plane.row_bytes);
    cuda("cuMemcpyAsync", copy.data(), row, copy.size(), stream);
    cuda("cuStreamSynchronize", stream);
    return copy;
}

} // namespace

int main(int argc, char **argv) try {
    if (argc != 2) throw std::runtime_error("usage: consumer ADDRESS");
    for (cudaipc::Frame &frame : cudaipc::Subscriber(argv[1])) {
        auto row = middle_row(frame);
        std::cout << "frame " << frame->sequence << " on the "
                  << (frame->location == CUDAIPC_LOCATION_GPU ? "GPU" : "host")
                  << ": middle row sums to " << std::accumulate(row.begin(), row.end(), 0ull) << '\n';
    }
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
