// Moves data and launches the kernels, a tile of queries at a time. It is plain C++, so the host
// platform compiles it too.
#include <mutex>
#include <utility>

#include "cuda/select.hpp"
#include "cuda/weigh.hpp"
#include "search/row_check.hpp"

namespace nnk::gpu {
namespace {

Source slice(Source source, size_t first, size_t count) {
  source.data += static_cast<ptrdiff_t>(first) * source.row_stride;
  source.count = count;
  return source;
}

template <class T>
void convert(const Source& source, T* to) {
  if (source.on_device) {
    await(source.data);
    return for_each(source.count * source.width, Convert<T>{source, to});
  }
  const size_t row_bytes = source.width * static_cast<size_t>(source.column_stride);
  const size_t step =
      std::min(source.count, 1 + std::min<size_t>(free_bytes() / 8, 1 << 26) / row_bytes);
  const bool packed = source.row_stride == static_cast<ptrdiff_t>(row_bytes);
  const DeviceArray<char> staging(step * row_bytes);
  std::vector<char> gathered(packed ? 0 : step * row_bytes);
  for (size_t first = 0; first < source.count; first += step) {
    checkpoint();
    Source piece = slice(source, first, std::min(step, source.count - first));
    for (size_t i = 0; !packed && i < piece.count; ++i) {
      std::copy_n(slice(piece, i, 1).data, row_bytes, &gathered[i * row_bytes]);
    }
    copy(staging.data(), packed ? piece.data : gathered.data(), piece.count * row_bytes);
    piece.data = staging.data();
    piece.row_stride = static_cast<ptrdiff_t>(row_bytes);
    for_each(piece.count * piece.width, Convert<T>{piece, to + first * source.width});
  }
}

// Fills in the lengths and returns the largest magnitude. Row 0 is the caller's row `first`.
template <class T>
double inspect(const Table<T>& table, bool cosine, double* device_peaks, size_t first) {
  for_each(table.count, Inspect<T>{table, Metric(2), cosine, device_peaks});
  std::vector<double> peaks(table.count);
  copy(peaks.data(), device_peaks, table.count * sizeof(double));
  const auto bad = std::find_if(peaks.begin(), peaks.end(),
                                [](double peak) { return !(peak <= kLargestValue); });
  if (bad != peaks.end()) throw BadRow{first + static_cast<size_t>(bad - peaks.begin())};
  return *std::max_element(peaks.begin(), peaks.end());
}

// Carves a tile's arrays from one allocation that outlives the call: cudaMalloc costs milliseconds.
class Arena {
 public:
  // How many queries, of at most `most`, fit at `bytes_each`. Earlier arrays are forgotten.
  size_t plan(size_t bytes_each, size_t most) {
    const size_t budget = std::min<size_t>((free_bytes() + capacity_) / 2, size_t{1} << 32);
    const size_t count = std::clamp<size_t>(budget / bytes_each, 1, most);
    const size_t needed = count * bytes_each + 32 * kAlignment;
    if (needed > capacity_) {
      capacity_ = 0;
      memory_ = {};
      memory_ = DeviceArray<char>(needed);
      capacity_ = needed;
    }
    used_ = 0;
    return count;
  }

  template <class T>
  T* take(size_t count) {
    return reinterpret_cast<T*>(
        memory_.data() + std::exchange(used_, used_ + round_up(count * sizeof(T), kAlignment)));
  }

 private:
  static constexpr size_t kAlignment = 256;
  DeviceArray<char> memory_;
  size_t capacity_ = 0, used_ = 0;
};

template <class T>
class TypedIndex : public Index {
 public:
  TypedIndex(std::span<const Source> blocks, size_t count, size_t width, bool cosine)
      : metric_(cosine ? MetricKind::cosine : MetricKind::minkowski),
        padded_count_(round_up(count, 16)),
        code_width_(round_up(width, 16)),
        values_(count * width),
        lengths_(count),
        centre_(width),
        codes_(padded_count_ * code_width_),
        terms_(padded_count_),
        rows_{values_.data(), lengths_.data(), count, width} {
    T* to = values_.data();
    for (const Source& block : blocks) convert(block, std::exchange(to, to + block.count * width));
    const double peak = inspect(rows_, cosine, DeviceArray<double>(count).data(), 0);
    unit_ = unit_for(cosine ? 1 : peak) * 0x1p20;
    for_each(width, Centre<T>{rows_, centre_.data()});
    for_each(padded_count_,
             Encode<T>{rows_, centre_.data(), unit_, code_width_, codes_.data(), terms_.data()});
    await(values_.data());
  }

  Source rows() const override {
    return {reinterpret_cast<const char*>(rows_.values),
            true,
            sizeof(T) == 4 ? Element::f32 : Element::f64,
            rows_.count,
            rows_.width,
            static_cast<ptrdiff_t>(rows_.width * sizeof(T)),
            sizeof(T)};
  }

  void search(const Source& source, const Request& request, const NeighborTable& out) override {
    const std::lock_guard lock(busy_);
    await(values_.data());
    const DeviceArray<int64_t> left_out(request.left_out, source.count);
    const DeviceArray<int64_t> row_groups(request.row_groups, rows_.count);
    const DeviceArray<int64_t> query_groups(request.query_groups, source.count);
    const size_t width = rows_.width, k = out.k;
    const size_t tile = arena_.plan(
        4 * padded_count_ + sizeof(Desk) + 8 * width + code_width_ + 16 * k + 32, source.count);
    Table<double> queries{arena_.take<double>(tile * width), arena_.take<double>(tile), 0, width};
    double* peaks = arena_.take<double>(tile);
    int8_t* codes = arena_.take<int8_t>(tile * code_width_);
    Terms* terms = arena_.take<Terms>(tile);
    int32_t* dots = arena_.take<int32_t>(tile * padded_count_);
    Desk* desks = arena_.take<Desk>(tile);
    const NeighborTable found{k, arena_.take<double>(tile * k), arena_.take<int64_t>(tile * k)};

    for (size_t first = 0; first < source.count; first += tile) {
      checkpoint();
      const size_t count = queries.count = std::min(tile, source.count - first);
      const Request here{k, request.radius, request.left_out ? left_out.data() + first : nullptr,
                         row_groups.data(),
                         request.query_groups ? query_groups.data() + first : nullptr};
      convert(slice(source, first, count), queries.values);
      inspect(queries, metric_.unit_rows, peaks, first);
      for_each(count, Encode<double>{queries, centre_.data(), unit_, code_width_, codes, terms});
      multiply_(codes_.data(), padded_count_, codes, count, code_width_, dots);
      for_each_team(count, Select<T>{rows_, queries, metric_, terms_.data(), terms, dots,
                                     padded_count_, here, desks, found});
      copy(out.distances + first * k, found.distances, count * k * sizeof(double));
      copy(out.rows + first * k, found.rows, count * k * sizeof(int64_t));
    }
  }

  void weigh(const Candidates& given, std::span<const Setting> settings) override {
    const std::lock_guard lock(busy_);
    await(values_.data());
    const size_t k = given.k;
    const size_t tile = arena_.plan(
        8 * (k * k + Solve::values_for(k) + Solver::indices_for(k) + 4 * k + 4), given.queries);
    const auto doubles = [&](size_t each) { return arena_.take<double>(tile * each); };
    double *distances = doubles(k), *squares = doubles(k * k),
           *values = doubles(Solve::values_for(k));
    int64_t* rows = arena_.take<int64_t>(tile * k);
    auto* indices = arena_.take<Eigen::Index>(tile * Solver::indices_for(k));
    const Polytope found{doubles(k), doubles(k), doubles(1), arena_.take<int64_t>(tile),
                         doubles(1)};
    double* bandwidth = doubles(1);

    for (size_t first = 0; first < given.queries; first += tile) {
      const size_t count = std::min(tile, given.queries - first);
      copy(distances, given.distances + first * k, count * k * sizeof(double));
      copy(rows, given.rows + first * k, count * k * sizeof(int64_t));
      const Candidates candidates{count, k, rows, distances};
      const MeasurePairs<T> measure{rows_, metric_.unit_rows, candidates, squares};
      for_each(count * measure.tiles_a_query(), measure);
      for (const Setting& setting : settings) {
        checkpoint();
        const Polytopes& out = setting.out;
        for_each(
            count,
            Solve{candidates, squares, {setting.rule, {out.k, found, bandwidth}}, values, indices});
        const auto fetch = [&](auto* to, const auto* from, size_t each) {
          copy(to + first * each, from, count * each * sizeof *from);
        };
        fetch(out.first.theta, found.theta, out.k);
        fetch(out.first.weights, found.weights, out.k);
        fetch(out.first.residual, found.residual, 1);
        fetch(out.first.size, found.size, 1);
        fetch(out.first.diameter, found.diameter, 1);
        fetch(out.bandwidth, bandwidth, 1);
        for (size_t query = first; query < first + count; ++query) {
          if (out.first.size[query] < 0) throw BadProblem{query};
        }
      }
    }
  }

 private:
  const Metric metric_;
  const size_t padded_count_, code_width_;
  DeviceArray<T> values_;
  DeviceArray<double> lengths_, centre_;
  DeviceArray<int8_t> codes_;
  DeviceArray<Terms> terms_;
  const Table<T> rows_;
  double unit_ = 1;
  CodeMultiplier multiply_;
  Arena arena_;
  std::mutex busy_;
};

}  // namespace

std::string describe_device() { return device_name(); }

void download(const Source& source, double* out) {
  const size_t step = std::min(source.count, 1 + free_bytes() / 32 / source.width);
  const DeviceArray<double> values(step * source.width);
  for (size_t first = 0; first < source.count; first += step) {
    const size_t count = std::min(step, source.count - first);
    convert(slice(source, first, count), values.data());
    values.download(out + first * source.width, count * source.width);
  }
}

std::unique_ptr<Index> Index::build(std::span<const Source> blocks, bool cosine) {
  size_t count = 0;
  bool needs_double = false;
  for (const Source& block : blocks) {
    count += block.count;
    needs_double |= block.element == Element::f64 || block.element == Element::i32 ||
                    block.element == Element::i64;
  }
  if (needs_double)
    return std::make_unique<TypedIndex<double>>(blocks, count, blocks[0].width, cosine);
  return std::make_unique<TypedIndex<float>>(blocks, count, blocks[0].width, cosine);
}

}  // namespace nnk::gpu
