// Sums the middle row of each frame. A frame on the GPU is read through its device pointer, on a
// stream of this program's own, as OpenCV or TensorRT would read it.
//
//   consumer ADDRESS

#include <cudaipc.h>
#include <dlfcn.h>

#include <iostream>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

// Calls the CUDA driver by name, so that this example builds with no toolkit.
template <typename... Arguments> void cuda(const char *name, Arguments... arguments) {
    static void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    auto call = reinterpret_cast<int (*)(Arguments...)>(driver ? dlsym(driver, name) : nullptr);
    if (!call || call(arguments...) != 0) throw std::runtime_error(std::string(name) + " failed");
}

void check(cudaipc_status status) {
    if (status < 0) throw std::runtime_error(cudaipc_last_error());
}

class Consumer {
  public:
    // Gives the frame back behind whatever is queued on the stream by then.
    struct Release {
        const Consumer *consumer;
        void operator()(const cudaipc_frame *it) const { cudaipc_frame_release(it, consumer->stream_); }
    };
    using Frame = std::unique_ptr<const cudaipc_frame, Release>;

    explicit Consumer(const char *address) { check(cudaipc_subscriber_new(address, nullptr, &subscriber_)); }
    Consumer(const Consumer &) = delete;
    Consumer &operator=(const Consumer &) = delete;
    ~Consumer() { cudaipc_subscriber_free(subscriber_); }

    // Null at the end of the stream.
    Frame next() {
        const cudaipc_frame *frame;
        check(cudaipc_subscriber_next(subscriber_, CUDAIPC_FOREVER, &frame));
        return Frame(frame, Release{this});
    }

    std::vector<uint8_t> middle_row(const cudaipc_frame &frame) {
        const cudaipc_plane &plane = frame.planes[0];
        auto *row = static_cast<const uint8_t *>(plane.data) + plane.rows / 2 * plane.pitch;
        if (frame.location == CUDAIPC_LOCATION_HOST) return {row, row + plane.row_bytes};

        if (!stream_) {
            cuda("cuCtxPushCurrent_v2", frame.context);
            cuda("cuStreamCreate", &stream_, /* non-blocking */ 1u);
        }
        std::vector<uint8_t> copy(plane.row_bytes);
        cuda("cuMemcpyAsync", copy.data(), row, copy.size(), stream_);
        cuda("cuStreamSynchronize", stream_);
        return copy;
    }

  private:
    cudaipc_subscriber *subscriber_ = nullptr;
    void *stream_ = nullptr;
};

} // namespace

int main(int argc, char **argv) try {
    if (argc != 2) throw std::runtime_error("usage: consumer ADDRESS");
    Consumer consumer(argv[1]);
    while (auto frame = consumer.next()) {
        auto row = consumer.middle_row(*frame);
        std::cout << "frame " << frame->sequence << " on the "
                  << (frame->location == CUDAIPC_LOCATION_GPU ? "GPU" : "host")
                  << ": middle row sums to " << std::accumulate(row.begin(), row.end(), 0ull) << '\n';
    }
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
