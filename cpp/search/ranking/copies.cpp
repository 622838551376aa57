#include "search/ranking/copies.hpp"

#include <bit>
#include <cstring>
#include <numeric>
#include <string_view>

#include "common/parallel.hpp"

namespace nnk {
namespace {

// Hashing every row takes a pass over them all, so a sample decides whether to do it. The sample
// takes at most an eighth of the rows. Repeats that are too rare to show once in 64 sampled rows
// lengthen few shortlists, and by little.
constexpr size_t kSample = 1024, kSampleOneIn = 8, kRepeatsOneIn = 64;
constexpr size_t kRowsPerCheckpoint = 4096;  // This many take well under a millisecond.

size_t hash_of(std::span<const std::byte> bytes) {
  return std::hash<std::string_view>{}({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

size_t hash_of(const Rows& rows, Row row) {
  return hash_of(rows.bytes(row)) ^
         (rows.sparse() ? scramble(hash_of(std::as_bytes(rows.entry_columns(row)))) : 0);
}

bool identical(const Rows& rows, Row a, Row b) {
  const auto left = rows.bytes(a), right = rows.bytes(b);
  return left.size() == right.size() &&
         (left.empty() || std::memcmp(left.data(), right.data(), left.size()) == 0) &&
         (!rows.sparse() || std::ranges::equal(rows.entry_columns(a), rows.entry_columns(b)));
}

// Calls repeat(previous, row) for each listed row that has an earlier copy, and returns the rows
// that have none.
template <class Repeat>
std::vector<Row> distinct(const Rows& rows, std::span<const Row> listed, size_t threads,
                          Repeat repeat) {
  std::vector<size_t> hashes(listed.size());
  parallel_ranges(listed.size(), rows.grain(), threads, [&](size_t first, size_t last, size_t) {
    for (size_t i = first; i < last; ++i) hashes[i] = hash_of(rows, listed[i]);
  });
  std::vector<Row> latest(std::bit_ceil(2 * listed.size()), kNoRow), firsts;
  const size_t mask = latest.size() - 1;
  for (size_t i = 0; i < listed.size(); ++i) {
    if (i % kRowsPerCheckpoint == 0) checkpoint();
    size_t at = hashes[i] & mask;
    while (latest[at] != kNoRow &&
           !(hashes[latest[at]] == hashes[i] && identical(rows, listed[latest[at]], listed[i]))) {
      at = (at + 1) & mask;
    }
    if (latest[at] == kNoRow) {
      firsts.push_back(listed[i]);
    } else {
      repeat(listed[latest[at]], listed[i]);
    }
    latest[at] = static_cast<Row>(i);
  }
  return firsts;
}

}  // namespace

void find_first_copies(const Rows& rows, int64_t* first, size_t threads) {
  std::vector<Row> all(rows.count);
  std::iota(all.begin(), all.end(), 0);
  std::ranges::copy(all, first);
  distinct(rows, all, threads, [&](Row previous, Row row) { first[row] = first[previous]; });
}

void Copies::collapse(const Rows& rows, std::vector<Row>& listed, size_t threads) {
  const std::vector<Row> sample =
      sample_of(listed, std::min<size_t>(kSample, listed.size() / kSampleOneIn));
  const size_t repeats = sample.size() - distinct(rows, sample, threads, [](Row, Row) {}).size();
  if (kRepeatsOneIn * repeats <= sample.size()) return;
  listed = distinct(rows, listed, threads, [&](Row previous, Row row) { link(previous, row); });
}

void Copies::chain(std::span<const Row> identical) {
  for (size_t i = 1; i < identical.size(); ++i) link(identical[i - 1], identical[i]);
}

void Copies::link(Row row, Row next) {
  if (!any()) next_.assign(count_, kNoRow);
  next_[row] = next;
}

}  // namespace nnk
