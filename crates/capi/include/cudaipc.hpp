// libcudaipc for C++17. It wraps cudaipc.h, whose comments give the rules of each call and field.
// SPDX-License-Identifier: MPL-2.0
//
// Each object frees what it owns, and can be moved but not copied. Its get() is the C pointer.

#ifndef CUDAIPC_HPP
#define CUDAIPC_HPP

#include <cudaipc.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <exception>
#include <forward_list>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace cudaipc {

// A call has failed. what() gives the cause and the remedy.
class Error : public std::runtime_error {
  public:
    Error(cudaipc_status code, const std::string &message, std::optional<size_t> which = {})
        : std::runtime_error(message), status(code), index(which) {}

    cudaipc_status status;
    // From a Selector, the subscriber that it concerns, if any does.
    std::optional<size_t> index;
};

// The time-out passed. The call may be repeated.
struct Timeout : Error {
    using Error::Error;
};

// The wait was ended by set_interrupted.
struct Interrupted : Error {
    using Error::Error;
};

// How long to wait. With no value there is no limit.
using TimeLimit = std::optional<std::chrono::milliseconds>;

// Throws unless a call of cudaipc.h has worked, or has met the end of its stream.
inline void check(cudaipc_status status, std::optional<size_t> index = {}) {
    if (status == CUDAIPC_TIMEOUT) throw Timeout(status, cudaipc_last_error(), index);
    if (status == CUDAIPC_INTERRUPTED) throw Interrupted(status, cudaipc_last_error(), index);
    if (status < 0) throw Error(status, cudaipc_last_error(), index);
}

// An argument that is a C string, a std::string or a std::filesystem::path.
struct Text {
    Text(const char *text) : c_str(text) {}
    template <typename T, typename = decltype(std::declval<const T &>().c_str())>
    Text(const T &text) : c_str(text.c_str()) {}

    const char *c_str;
};

// A struct of cudaipc.h, zeroed and with its size set.
template <typename T> struct Sized : T {
    Sized() : T() { this->size = sizeof(T); }
};

// The text and arrays that these point to need only last until the call that takes them.
using SubscriberOptions = Sized<cudaipc_subscriber_options>;
using PublisherOptions = Sized<cudaipc_publisher_options>;
using ConverterOptions = Sized<cudaipc_converter_options>;
using BatchOptions = Sized<cudaipc_batch_options>;

namespace detail {

inline int32_t milliseconds(TimeLimit limit) {
    using Count = std::chrono::milliseconds::rep;
    return limit ? static_cast<int32_t>(std::clamp<Count>(limit->count(), 0, INT32_MAX)) : CUDAIPC_FOREVER;
}

template <typename T, void (*Free)(T *)> class Owner {
  public:
    Owner() = default;
    explicit Owner(T *adopted) : pointer_(adopted) {}
    Owner(Owner &&other) noexcept : pointer_(other.take()) {}
    Owner &operator=(Owner &&other) noexcept {
        Free(std::exchange(pointer_, other.take()));
        return *this;
    }
    ~Owner() { Free(pointer_); }

    T *get() const noexcept { return pointer_; }
    explicit operator bool() const noexcept { return pointer_ != nullptr; }
    // Gives the C pointer up, for the caller to free.
    T *take() noexcept { return std::exchange(pointer_, nullptr); }

  protected:
    T *checked(const char *name) const {
        if (pointer_) return pointer_;
        throw Error(CUDAIPC_ERROR_INVALID, std::string("the ") + name + " is empty, as after a move or a release");
    }

    T *pointer_ = nullptr;
};

class Values;

} // namespace detail

// A piece of metadata, which owns all that it holds.
class Value {
  public:
    Value() = default;
    template <typename T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0> Value(T scalar) {
        number_ = static_cast<double>(scalar);
        if constexpr (std::is_floating_point_v<T>) {
            type_ = CUDAIPC_VALUE_FLOAT;
        } else {
            integer_ = static_cast<int64_t>(scalar);
            type_ = std::is_same_v<T, bool>                 ? CUDAIPC_VALUE_BOOL
                    : std::is_unsigned_v<T> && integer_ < 0 ? CUDAIPC_VALUE_UINT
                                                            : CUDAIPC_VALUE_INT;
        }
    }
    Value(std::string characters) : type_(CUDAIPC_VALUE_TEXT), data_(std::move(characters)) {}
    Value(std::string_view characters) : Value(std::string(characters)) {}
    Value(const char *characters) : Value(characters ? Value(std::string(characters)) : Value()) {}
    // A value with a name, for a map or for tags: {"x", 10}.
    Value(std::string key, Value value) : Value(std::move(value)) { name_ = std::move(key); }

    // A copy of a value of a received frame.
    explicit Value(const cudaipc_value &from)
        : type_(from.type), integer_(from.integer), number_(from.number) {
        if (from.name) name_ = from.name;
        if (from.type_name) type_name_ = from.type_name;
        if (from.data) data_.assign(from.data, from.length);
        for (size_t i = 0; from.items && i < from.length; i++) items_.emplace_back(from.items[i]);
    }

    static Value bytes(const void *data, size_t size) {
        Value value(std::string(static_cast<const char *>(data), size));
        value.type_ = CUDAIPC_VALUE_BYTES;
        return value;
    }
    static Value list(std::vector<Value> values) { return of(CUDAIPC_VALUE_LIST, std::move(values)); }
    static Value map(std::vector<Value> named) { return of(CUDAIPC_VALUE_MAP, std::move(named)); }

    cudaipc_value_type type() const { return type_; }
    // It is empty unless this is a meta, a tag or in a map.
    std::string name() const { return name_.value_or(""); }

    // Each of these throws for a value of another type.
    bool boolean() const { return is("truth value", {CUDAIPC_VALUE_BOOL}).integer_ != 0; }
    int64_t integer() const {
        // A box has whichever kind of number its publisher gave it.
        if (type_ == CUDAIPC_VALUE_FLOAT) throw Error(CUDAIPC_ERROR_INVALID, "the value is a float; use number()");
        return is("integer", {CUDAIPC_VALUE_INT, CUDAIPC_VALUE_UINT}).integer_;
    }
    double number() const {
        return is("number", {CUDAIPC_VALUE_INT, CUDAIPC_VALUE_UINT, CUDAIPC_VALUE_FLOAT}).number_;
    }
    // Text or bytes.
    const std::string &text() const { return is("text", {CUDAIPC_VALUE_TEXT, CUDAIPC_VALUE_BYTES}).data_; }
    const std::vector<Value> &items() const {
        return is("list or map", {CUDAIPC_VALUE_LIST, CUDAIPC_VALUE_MAP}).items_;
    }

    // The first value of that name in a map, or null.
    const Value *find(std::string_view key) const {
        for (const Value &item : items_)
            if (item.name_ == key) return &item;
        return nullptr;
    }
    // The same, but it throws if there is none.
    const Value &operator[](std::string_view key) const {
        if (const Value *found = find(key)) return *found;
        throw Error(CUDAIPC_ERROR_INVALID, "the map has no '" + std::string(key) + "'; use find() if it may be absent");
    }

  private:
    friend class detail::Values;

    static Value of(cudaipc_value_type kind, std::vector<Value> values) {
        Value value;
        value.type_ = kind;
        value.items_ = std::move(values);
        return value;
    }

    const Value &is(const char *wanted, std::initializer_list<cudaipc_value_type> types) const {
        if (std::find(types.begin(), types.end(), type_) != types.end()) return *this;
        throw Error(CUDAIPC_ERROR_INVALID, std::string("the value ") + (name_ ? "'" + *name_ + "' " : "") +
                                               "is no " + wanted + "; check its type()");
    }

    cudaipc_value_type type_ = CUDAIPC_VALUE_NULL;
    int64_t integer_ = 0;
    double number_ = 0;
    std::optional<std::string> name_, type_name_;
    std::string data_;
    std::vector<Value> items_;
};

// A named map: Meta{"region-of-interest", {{"x", 10}, {"label", "car"}}}.
struct Meta : Value {
    Meta(std::string kind, std::vector<Value> fields) : Value(std::move(kind), map(std::move(fields))) {}
    explicit Meta(const cudaipc_value &from) : Value(from) {}
};

namespace detail {

// Values as C has them. They point into this object and into the originals.
class Values {
  public:
    template <typename T> const cudaipc_value *of(const std::vector<T> &values) {
        std::vector<cudaipc_value> &array = arrays_.emplace_front();
        for (const Value &it : values) {
            array.push_back({it.name_ ? it.name_->c_str() : nullptr, it.type_, it.integer_, it.number_,
                             it.data_.c_str(), it.items_.empty() ? nullptr : of(it.items_),
                             it.data_.size() + it.items_.size(),
                             it.type_name_ ? it.type_name_->c_str() : nullptr});
        }
        return array.data();
    }

  private:
    std::forward_list<std::vector<cudaipc_value>> arrays_;
};

} // namespace detail

// A frame's id, which can be compared and be the key of a std::map.
struct FrameId : cudaipc_frame_id {
    friend bool operator==(FrameId a, FrameId b) { return a.stream == b.stream && a.number == b.number; }
    friend bool operator!=(FrameId a, FrameId b) { return !(a == b); }
    friend bool operator<(FrameId a, FrameId b) {
        return a.stream != b.stream ? a.stream < b.stream : a.number < b.number;
    }
};

// An id as the library's log writes it.
inline std::string to_string(FrameId id) {
    char stream[17];
    std::snprintf(stream, sizeof stream, "%016llx", static_cast<unsigned long long>(id.stream));
    return std::string(stream) + "-" + std::to_string(id.number);
}

// A received frame, which is read-only. Its destructor never blocks, and gives it back once all work
// now queued in its context has ended.
class Frame : public detail::Owner<const cudaipc_frame, cudaipc_frame_release_after_context> {
  public:
    using Owner::Owner;

    const cudaipc_frame *operator->() const { return checked("frame"); }
    FrameId id() const { return {(*this)->id}; }

    // A copy of its metas: all of them, or those of one name.
    std::vector<Meta> metas(std::optional<std::string_view> name = {}) const {
        std::vector<Meta> found;
        for (size_t i = 0; i < (*this)->meta_count; i++)
            if (!name || *name == pointer_->metas[i].name) found.emplace_back(pointer_->metas[i]);
        return found;
    }

    // A copy of its planes on the host, with no padding.
    std::vector<uint8_t> download() const {
        size_t size = 0;
        for (const cudaipc_plane &plane : (*this)->planes) size += plane.row_bytes * plane.rows;
        std::vector<uint8_t> bytes(size);
        check(cudaipc_frame_download(get(), bytes.data(), size));
        return bytes;
    }

    bool wait_until_complete() const { return cudaipc_frame_wait_until_complete(checked("frame")); }

    // Gives it back behind these streams alone, which may be sooner and breaks no graph capture.
    void release(void *stream) noexcept { cudaipc_frame_release(take(), stream); }
    void release_after(const std::vector<void *> &streams) noexcept {
        cudaipc_frame_release_after(take(), streams.data(), streams.size());
    }
};

// Receives frames. As a range, it gives them until the stream ends.
class Subscriber : public detail::Owner<cudaipc_subscriber, cudaipc_subscriber_free> {
  public:
    explicit Subscriber(Text address = nullptr, const SubscriberOptions &options = {}) {
        check(cudaipc_subscriber_new(address.c_str, &options, &pointer_));
    }

    // The next frame, which is empty at the end of the stream.
    Frame next(TimeLimit limit = {}) {
        const cudaipc_frame *frame;
        check(cudaipc_subscriber_next(get(), detail::milliseconds(limit), &frame));
        return Frame(frame);
    }

    struct End {};
    class Iterator {
      public:
        explicit Iterator(Subscriber &source) : subscriber_(&source), frame_(source.next()) {}
        // The frame lasts until the next one, unless it is moved from here.
        Frame &operator*() { return frame_; }
        Iterator &operator++() {
            // The next frame may need this one's place in the window.
            frame_ = Frame();
            frame_ = subscriber_->next();
            has_ended_ = !frame_;
            return *this;
        }
        bool operator!=(End) const { return !has_ended_; }

      private:
        Subscriber *subscriber_;
        Frame frame_;
        bool has_ended_ = !frame_;
    };
    Iterator begin() { return Iterator(*this); }
    End end() const { return {}; }

    void set_address(Text address) { check(cudaipc_subscriber_set_address(get(), address.c_str)); }
    void request_key_frame() { check(cudaipc_subscriber_request_key_frame(get())); }
    // Any thread may call this.
    void set_interrupted(bool interrupted = true) { check(cudaipc_subscriber_set_interrupted(get(), interrupted)); }

    cudaipc_subscriber_stats stats() const {
        Sized<cudaipc_subscriber_stats> figures;
        check(cudaipc_subscriber_get_stats(get(), &figures));
        return figures;
    }
};

// Waits fairly on many subscribers. It does not own them, and each leaves it when destroyed.
class Selector : public detail::Owner<cudaipc_selector, cudaipc_selector_free> {
  public:
    Selector() { check(cudaipc_selector_new(&pointer_)); }

    // Gives the subscriber's index.
    size_t add(Subscriber &subscriber) {
        size_t index;
        check(cudaipc_selector_add(get(), subscriber.get(), &index));
        return index;
    }

    // A subscriber's index and its frame, which is empty if its stream has ended.
    std::pair<size_t, Frame> next(TimeLimit limit = {}) {
        size_t index = SIZE_MAX;
        const cudaipc_frame *frame;
        cudaipc_status status = cudaipc_selector_next(get(), detail::milliseconds(limit), &index, &frame);
        check(status, index == SIZE_MAX ? std::nullopt : std::optional(index));
        return {index, Frame(frame)};
    }
};

// What a publisher's frame holds.
class Format {
  public:
    static Format video(std::string pixel_format, uint32_t width, uint32_t height, uint32_t rate_frames = 0,
                        uint32_t rate_seconds = 1) {
        Format format;
        format.pixel_format_ = std::move(pixel_format);
        format.fields_.width = width;
        format.fields_.height = height;
        format.fields_.rate_frames = rate_frames;
        format.fields_.rate_seconds = rate_seconds;
        return format;
    }

    // The type is as in cudaipc_format, so 2 and 32 are a float.
    static Format tensor(uint8_t type_code, uint8_t type_bits, std::vector<size_t> shape) {
        Format format;
        format.fields_.type_code = type_code;
        format.fields_.type_bits = type_bits;
        format.shape_ = std::move(shape);
        return format;
    }

    // The pixel format and size, or the type and shape, of a received frame.
    static Format of(const Frame &frame) {
        const cudaipc_format &it = *frame->format;
        if (it.pixel_format) return video(it.pixel_format, it.width, it.height);
        return tensor(it.type_code, it.type_bits, {it.shape, it.shape + it.dimensions});
    }

    // It points into this object.
    cudaipc_format to_c() const {
        cudaipc_format format = fields_;
        format.pixel_format = pixel_format_ ? pixel_format_->c_str() : nullptr;
        format.dimensions = static_cast<uint32_t>(shape_.size());
        format.shape = shape_.data();
        return format;
    }

  private:
    Format() = default;

    Sized<cudaipc_format> fields_;
    std::optional<std::string> pixel_format_;
    std::vector<size_t> shape_;
};

// What goes with one frame, as in cudaipc_frame_options.
struct FrameOptions {
    void *stream = nullptr;
    const Frame *like = nullptr;
    std::optional<uint64_t> pts_ns, dts_ns;
    uint64_t duration_ns = 0;
    std::optional<uint32_t> flags;
    std::string caps;
    std::vector<Meta> metas;
    bool replace_metas = false;
};

namespace detail {

class FrameOptionsInC : public Sized<cudaipc_frame_options> {
  public:
    explicit FrameOptionsInC(const FrameOptions &from) {
        stream = from.stream;
        like = from.like ? from.like->operator->() : nullptr;
        has_pts = from.pts_ns.has_value();
        pts_ns = from.pts_ns.value_or(0);
        has_dts = from.dts_ns.has_value();
        dts_ns = from.dts_ns.value_or(0);
        duration_ns = from.duration_ns;
        has_flags = from.flags.has_value();
        flags = from.flags.value_or(0);
        caps = from.caps.empty() ? nullptr : from.caps.c_str();
        metas = values_.of(from.metas);
        meta_count = from.metas.size();
        replace_metas = from.replace_metas;
    }

  private:
    Values values_;
};

} // namespace detail

// Shared memory to write a frame into. Unless it is published, its destructor gives it back once all
// work now queued in its context has ended.
class Loan : public detail::Owner<cudaipc_loan, cudaipc_loan_discard_after_context> {
  public:
    using Owner::Owner;

    const cudaipc_loan *operator->() const { return checked("loan"); }
};

// Lends frames to subscribers. Call finish() at the end. If an exception destroys it instead, its stream
// fails, so that no subscriber sees a clean end.
class Publisher : public detail::Owner<cudaipc_publisher, cudaipc_publisher_free> {
  public:
    explicit Publisher(Text address = nullptr, const PublisherOptions &options = {}) {
        check(cudaipc_publisher_new(address.c_str, &options, &pointer_));
    }
    Publisher(Publisher &&) = default;
    Publisher &operator=(Publisher &&) = default;
    ~Publisher() {
        if (pointer_ && std::uncaught_exceptions() > exceptions_)
            cudaipc_publisher_fail(pointer_, "the publisher was destroyed by an exception");
    }

    Loan loan(const Format &format, cudaipc_location location) {
        const cudaipc_format in_c = format.to_c();
        cudaipc_loan *lent;
        check(cudaipc_publisher_loan(get(), &in_c, location, &lent));
        return Loan(lent);
    }

    void publish(Loan lent, const FrameOptions &options = {}) {
        const detail::FrameOptionsInC given(options);
        check(cudaipc_publisher_publish(get(), lent.take(), &given));
    }

    // The first row of a plane, and the bytes from one row to the next. Zero means no padding.
    struct Plane {
        const void *data;
        size_t pitch = 0;
    };

    void send(const Format &format, cudaipc_location location, const std::vector<Plane> &planes,
              const FrameOptions &options = {}) {
        const cudaipc_format in_c = format.to_c();
        const detail::FrameOptionsInC given(options);
        std::vector<cudaipc_plane> all;
        for (const Plane &it : planes) all.push_back({const_cast<void *>(it.data), nullptr, it.pitch, 0, 0});
        check(cudaipc_publisher_send(get(), &in_c, location, all.data(), static_cast<uint32_t>(all.size()), &given));
    }

    void send(const Frame &frame, const FrameOptions &options = {}) {
        const detail::FrameOptionsInC given(options);
        check(cudaipc_publisher_send_frame(get(), frame.operator->(), &given));
    }

    void send_media(const void *data, size_t size, const FrameOptions &options) {
        const detail::FrameOptionsInC given(options);
        check(cudaipc_publisher_send_media(get(), data, size, &given));
    }

    void send_results(const Frame &frame, const std::vector<Meta> &metas) {
        check(cudaipc_publisher_send_results(get(), frame.operator->(), detail::Values().of(metas), metas.size()));
    }

    void set_tags(const std::vector<Value> &tags) {
        check(cudaipc_publisher_set_tags(get(), detail::Values().of(tags), tags.size()));
    }

    bool take_key_frame_request() { return cudaipc_publisher_take_key_frame_request(checked("publisher")); }

    void wait_for_subscribers(size_t count = 1, TimeLimit limit = {}) {
        check(cudaipc_publisher_wait_for_subscribers(get(), count, detail::milliseconds(limit)));
    }
    void wait_for_room(TimeLimit limit = {}) {
        check(cudaipc_publisher_wait_for_room(get(), detail::milliseconds(limit)));
    }
    void finish(TimeLimit limit = {}) { check(cudaipc_publisher_finish(get(), detail::milliseconds(limit))); }
    void fail(Text reason) { check(cudaipc_publisher_fail(get(), reason.c_str)); }
    void set_interrupted(bool interrupted = true) { check(cudaipc_publisher_set_interrupted(get(), interrupted)); }

    cudaipc_publisher_stats stats() const {
        Sized<cudaipc_publisher_stats> figures;
        check(cudaipc_publisher_get_stats(get(), &figures));
        return figures;
    }

  private:
    int exceptions_ = std::uncaught_exceptions();
};

// x1, y1, x2, y2 in pixels.
using Box = std::array<double, 4>;

// One array with a row for each frame or crop.
class Batch : public detail::Owner<const cudaipc_batch, cudaipc_batch_free> {
  public:
    using Owner::Owner;

    const cudaipc_batch *operator->() const { return checked("batch"); }

    // A box in one row, in its frame's own pixels.
    Box to_frame(size_t row, Box box) const {
        check(cudaipc_batch_to_frame(checked("batch"), row, box.data()));
        return box;
    }
};

// Makes a model's input of frames.
class Converter : public detail::Owner<cudaipc_converter, cudaipc_converter_free> {
  public:
    explicit Converter(const ConverterOptions &options = {}) { check(cudaipc_converter_new(&options, &pointer_)); }

    Batch convert(const Frame &frame, const BatchOptions &options = {}) {
        return convert_all({frame.operator->()}, options);
    }

    // Empty frames get no row.
    Batch convert(const std::vector<Frame> &frames, const BatchOptions &options = {}) {
        std::vector<const cudaipc_frame *> all;
        for (const Frame &frame : frames) all.push_back(frame.get());
        return convert_all(all, options);
    }

    // A row for each crop, of one Frame or of a vector of them.
    template <typename Frames>
    Batch crop(const Frames &frames, const std::vector<cudaipc_crop> &crops, BatchOptions options = {}) {
        options.crops = crops.data();
        options.crop_count = crops.size();
        options.has_crops = true;
        return convert(frames, options);
    }

    cudaipc_converter_stats stats() const {
        Sized<cudaipc_converter_stats> figures;
        check(cudaipc_converter_get_stats(get(), &figures));
        return figures;
    }

  private:
    Batch convert_all(const std::vector<const cudaipc_frame *> &frames, const BatchOptions &options) {
        const cudaipc_batch *batch;
        check(cudaipc_converter_convert(get(), frames.data(), frames.size(), &options, &batch));
        return Batch(batch);
    }
};

} // namespace cudaipc

#endif // CUDAIPC_HPP
