// Moves data and launches the kernels, a batch of queries at a time. It is plain C++, so the host
// stand-in compiles it too.
#include <numeric>
#include <utility>

#include "cuda/refine.hpp"
#include "cuda/weigh.hpp"

namespace nnk::gpu {
namespace {

// Their codes, 3 MB at 768 columns, stay in the second-level cache while the rows stream past.
constexpr size_t kMostQueriesABatch = 4096;

// Each tile of rows is three times all before it. A query then lists about three times the rows
// that its final limit would let through, however many there are. Faster growth saves a few percent
// on an H100, but at 16 the lists of a million Gaussian rows overflow, which costs far more.
constexpr size_t kTileGrowth = 4;

// Every tile costs about k exact distances a query, so the first is as large as a list easily
// holds.
constexpr size_t kFirstTileOverK = 20;

// A tile lists some multiple of k rows, so the capacity grows with k.
size_t list_capacity(size_t k, size_t rows) { return std::min(kLeastListEntries + 32 * k, rows); }

// CUB's storage in `Weigh` is well under this.
constexpr size_t kStaticSharedBytes = 1024;

template <class Kernel>
void launch(Scratch& scratch, const Kernel& kernel) {
  scratch.channel.stream.launch(kernel.blocks(), kernel);
}

void require_here(const Source& source) {
  if (source.on_device && source.count && !is_on_current_device(source.data)) {
    throw std::invalid_argument("The array or index is not on the current GPU.");
  }
}

void raise_failures(const Status& status) {
  if (status.bad_row != Status::kNone) throw BadRow{status.bad_row};
  if (status.broken_bound != Status::kNone) {
    throw std::runtime_error("The GPU's screen contradicts the exact distances of query " +
                             std::to_string(status.broken_bound) +
                             ", so its results cannot be trusted. Use device='cpu'.");
  }
  if (status.bad_problem != Status::kNone) throw BadProblem{status.bad_problem};
}

// What `load` needs for a row, beside the table.
size_t staging_bytes(const Source& source) {
  return source.on_device ? sizeof(int64_t)
                          : source.width * static_cast<size_t>(source.column_stride);
}

// Fills a table with the source's rows from `first` on.
void load(Scratch& scratch, Source source, size_t first, const Table& to, Status* status) {
  source.picks = scratch.copy_of(source.picks, to.count, first);
  if (!source.picks) source.data += static_cast<ptrdiff_t>(first) * source.row_stride;
  if (!source.on_device) {
    const size_t bytes = staging_bytes(source);
    char* packed = scratch.take<char>(to.count * bytes);
    scratch.channel.upload(packed, source.data, bytes, to.count, source.row_stride);
    source.data = packed;
    source.row_stride = static_cast<ptrdiff_t>(bytes);
  }
  launch(scratch, Convert{source, to, status, first});
  if (to.lengths) launch(scratch, Lengths{to});
}

size_t fitting_pinned(size_t bytes_each) { return std::max<size_t>(1, kPinnedBytes / bytes_each); }

// A step near count / φ spreads any run of slots evenly over the rows.
ScanOrder scattered(const Row* among, size_t count) {
  auto step = static_cast<size_t>(static_cast<double>(count) * 0.6180339887498949);
  while (count && std::gcd(step, count) != 1) ++step;
  return {among, count, step};
}

bool fits_shared(size_t k) {
  return Weigh<true>::Solver::values_for(k) * sizeof(double) + kStaticSharedBytes <=
         shared_bytes_a_block();
}

// The scratch memory that weighing takes for a query.
size_t weighing_bytes(size_t k, std::span<const Setting> settings) {
  if (settings.empty()) return 0;
  const size_t workspace = fits_shared(k) ? 0 : Weigh<false>::Solver::values_for(k);
  return sizeof(double) * (PairTable{{}, {0, k, {}, {}}, {}}.values_each() + workspace + 2 * k + 4);
}

// Weighs a batch's candidates, which are on the device, into the settings' places from `first` on.
void weigh_batch(Scratch& scratch, const Table& rows, const Candidates& candidates, size_t first,
                 std::span<const Setting> settings, Status* status) {
  const size_t count = candidates.queries;
  PairTable pairs{rows, candidates, nullptr};
  pairs.squares = scratch.take<double>(count * pairs.values_each());
  launch(scratch, Pairs{pairs});
  for (const Setting& setting : settings) {
    Scratch own(scratch.channel);
    const Polytopes& out = setting.out;
    const size_t k = out.k;
    const auto doubles = [&](size_t each) { return own.take<double>(count * each); };
    const Polytope found{doubles(k), doubles(k), doubles(1), own.take<int64_t>(count), doubles(1)};
    const Setting here{setting.rule, {k, found, doubles(1)}};
    if (fits_shared(k)) {
      launch(own, Weigh<true>{pairs, here, nullptr, status, first});
    } else {
      double* workspace = doubles(Weigh<false>::Solver::values_for(k));
      launch(own, Weigh<false>{pairs, here, workspace, status, first});
    }
    const auto fetch = [&](auto* to, const auto* from, size_t each) {
      own.channel.download(to + first * each, from, count * each);
    };
    fetch(out.first.theta, found.theta, k);
    fetch(out.first.weights, found.weights, k);
    fetch(out.first.residual, found.residual, 1);
    fetch(out.first.size, found.size, 1);
    fetch(out.first.diameter, found.diameter, 1);
    fetch(out.bandwidth, here.out.bandwidth, 1);
  }
}

}  // namespace

// The rows and their codes, with room for more.
struct Index::Storage {
  Storage(size_t capacity, size_t width, bool wide, Distance distance)
      : values(capacity * width * (wide ? sizeof(double) : sizeof(float))),
        lengths(distance == Distance::cosine ? capacity : 0),
        centre(width),
        chunks(capacity * Codes::chunks_for(width)),
        terms(capacity),
        table{values.get(), wide, lengths.get(), capacity, width},
        codes{chunks.get(), terms.get(), Codes::chunks_for(width)},
        frame{distance, centre.get(), 1} {}

  // Copies rows to their places from `first` on.
  void store(Call& call, const Source& source, size_t first) const {
    const size_t bytes = staging_bytes(source);
    call.in_batches(source.count, fitting_pinned(bytes), bytes,
                    [&](Scratch& scratch, size_t done, size_t size) {
                      load(scratch, source, done, table.slice(first + done, size), call.status);
                    });
    raise_failures(call.outcome);
  }

  // Encodes the rows from `used` up to `count`. The first ones ever set the frame.
  void encode(Call& call, size_t count) {
    if (count == used) return;
    Scratch& scratch = call.common;
    if (!used) {
      std::vector<double> spread(table.width);
      double* on_device = scratch.take<double>(table.width);
      launch(scratch, Centre{table.slice(0, count), frame.centre, on_device});
      scratch.channel.download(spread.data(), on_device, table.width);
      scratch.channel.finish();
      frame.unit = unit_for(std::ranges::max(spread));
    }
    launch(scratch, Encode{table.slice(used, count - used), frame, codes.from(used), nullptr});
    scratch.channel.finish();
    used = count;
  }

  Lasting<char> values;
  Lasting<double> lengths, centre;
  Lasting<Chunk> chunks;
  Lasting<Terms> terms;
  Table table;  // Its count is the capacity.
  Codes codes;
  Frame frame;
  size_t used = 0;  // Changes only within a Call.
};

bool needs_double(Element element) {
  using enum Element;
  return element == f64 || element == i32 || element == i64 || element == u32 || element == u64;
}

std::string describe_device() { return device_name(); }

uintptr_t handover_stream() { return Device::current().channels[0].stream.handle(); }

void await_producer(std::optional<uintptr_t> stream) {
  stream ? synchronize_stream(*stream) : synchronize_device();
}

void download(const Source& source, void* out) {
  require_here(source);
  const Table shape{nullptr, needs_double(source.element), nullptr, 0, source.width};
  const size_t bytes = shape.row_bytes(), with_staging = bytes + staging_bytes(source);
  Call().in_batches(source.count, fitting_pinned(with_staging), with_staging,
                    [&](Scratch& scratch, size_t first, size_t size) {
                      const Table table{scratch.take<char>(size * bytes), shape.wide, nullptr, size,
                                        source.width};
                      load(scratch, source, first, table, nullptr);
                      scratch.channel.download(static_cast<char*>(out) + first * bytes,
                                               table.values, size * bytes);
                    });
}

Index::Index(const Source& rows, Distance distance)
    : storage_(
          std::make_shared<Storage>(rows.count, rows.width, needs_double(rows.element), distance)),
      count_(rows.count) {
  require_here(rows);
  Call call;
  storage_->store(call, rows, 0);
  storage_->encode(call, count_);
}

Index Index::extended(const Source& added) const {
  require_here(rows());
  require_here(added);
  const size_t count = count_ + added.count;
  const Table& table = storage_->table;
  const bool wide = table.wide || needs_double(added.element);
  std::shared_ptr<Storage> storage = storage_;  // Outlives the call, and so its kernels.
  Call call;
  if (storage->used != count_ || count > table.count || wide != table.wide) {
    const auto with_room = [&](size_t capacity) {
      return std::make_shared<Storage>(capacity, table.width, wide, storage_->frame.distance);
    };
    try {
      storage = with_room(std::max(count, count_ + count_ / 2));
    } catch (const TooLarge&) {
      storage = with_room(count);
    }
    storage->store(call, rows(), 0);
  }
  storage->store(call, added, count_);
  storage->encode(call, count);
  return {storage, count};
}

Source Index::rows() const {
  const Table& table = storage_->table;
  const auto stride = static_cast<ptrdiff_t>(table.row_bytes());
  return {table.values, true,   table.wide ? Element::f64 : Element::f32,    count_,
          table.width,  stride, stride / static_cast<ptrdiff_t>(table.width)};
}

size_t Index::search(const Source& source, const Filter& filter, const Neighbors& out,
                     std::span<const Setting> settings) const {
  require_here(rows());
  require_here(source);
  const Table rows = storage_->table.slice(0, count_);
  const Codes& codes = storage_->codes;
  const Frame& frame = storage_->frame;
  const size_t k = out.k, width = rows.width;

  Call call;
  const ScanOrder order =
      filter.among ? scattered(call.common.copy_of(filter.among->data(), filter.among->size()),
                               filter.among->size())
                   : scattered(nullptr, count_);
  const int64_t* row_labels = call.common.copy_of(filter.row_groups, count_);
  const int64_t* query_labels = filter.row_groups ? filter.query_groups : filter.left_out;
  const size_t capacity = list_capacity(k, order.count);
  const size_t bytes_each = staging_bytes(source) + width * sizeof(double) +
                            codes.chunks_each * sizeof(Chunk) + capacity * sizeof(Entry) + 16 * k +
                            64 + weighing_bytes(k, settings);

  const auto search_batch = [&](Scratch& scratch, size_t first, size_t count) {
    const Table queries{scratch.take<char>(count * width * sizeof(double)), true,
                        scratch.take<double>(frame.distance == Distance::cosine ? count : 0), count,
                        width};
    const Codes query_codes{scratch.take<Chunk>(count * codes.chunks_each),
                            scratch.take<Terms>(count), codes.chunks_each};
    KeyMap* keys = scratch.take<KeyMap>(count);
    load(scratch, source, first, queries, call.status);
    launch(scratch, Encode{queries, frame, query_codes, keys});

    const Neighbors found{k, scratch.take<double>(count * k), scratch.take<int64_t>(count * k)};
    Scan scan{.order = order,
              .first = 0,
              .last = 0,
              .row_labels = row_labels,
              .query_labels = scratch.copy_of(query_labels, count, first),
              .queries = count,
              .capacity = capacity,
              .progress = scratch.take<Progress>(count),
              .lists = scratch.take<Entry>(count * capacity)};
    launch(scratch, Start{scan});
    // The first tile passes whole, since there is no limit yet.
    for (size_t end = round_up(kFirstTileOverK * k, Screen::kSide);; end *= kTileGrowth) {
      scan.first = std::exchange(scan.last, std::min(end, order.count));
      if (order.count) launch(scratch, Screen{scan, codes, query_codes});
      launch(scratch, Refine{scan, rows, queries, frame, keys, found, call.status, first});
      if (scan.last == order.count) break;
    }

    if (!settings.empty()) {
      weigh_batch(scratch, rows, {count, k, found.rows, found.distances}, first, settings,
                  call.status);
    }
    scratch.channel.download(out.distances + first * k, found.distances, count * k);
    scratch.channel.download(out.rows + first * k, found.rows, count * k);
  };
  call.in_batches(source.count, kMostQueriesABatch, bytes_each, search_batch);
  raise_failures(call.outcome);
  return call.outcome.measured;
}

void Index::weigh(const Candidates& given, std::span<const Setting> settings) const {
  require_here(rows());
  const size_t k = given.k;
  Call call;
  call.in_batches(given.queries, kMostQueriesABatch, 16 * k + weighing_bytes(k, settings),
                  [&](Scratch& scratch, size_t first, size_t count) {
                    const Candidates candidates{
                        count, k, scratch.copy_of(given.rows, count * k, first * k),
                        scratch.copy_of(given.distances, count * k, first * k)};
                    weigh_batch(scratch, storage_->table.slice(0, count_), candidates, first,
                                settings, call.status);
                  });
  raise_failures(call.outcome);
}

}  // namespace nnk::gpu
