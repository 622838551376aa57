#include "bindings/catalog.hpp"
#include "bindings/gil.hpp"
#include "store/carry.hpp"
#include "store/locks.hpp"
#include "store/word_sums.hpp"

namespace nnk::bindings {
namespace {

// Returns the bytes by the places of `to`, and the places of the rows that `from` lacks.
py::tuple carry_bytes(const Catalog& from, const Array<uint8_t>& values, const Catalog& to) {
  require(has_shape(values, {from.size()}), "values of the wrong shape");
  auto carried = allocate<uint8_t>({to.size()});
  const std::vector<int64_t> unknown = carry(from, values.data(), to, carried.mutable_data());
  return py::make_tuple(carried, Array<int64_t>(std::ssize(unknown), unknown.data()));
}

// A word's numbers, its scores, the largest of those, and its weight.
using GivenWord = std::tuple<Array<int64_t>, Array<double>, double, double>;

// Returns the numbers and sums of the best rows that are present, and in the mask if there is one.
py::tuple best_by_words(const std::vector<GivenWord>& words, size_t k, const Catalog& catalog,
                        const std::optional<Array<bool>>& mask) {
  require(!mask || has_shape(*mask, {catalog.size()}), "a mask of the wrong shape");
  std::vector<WordList> lists;
  for (const auto& [numbers, scores, largest, weight] : words) {
    const auto count = static_cast<size_t>(numbers.size());
    require(has_shape(scores, {count}), "a word needs one score for each number");
    lists.push_back({{numbers.data(), count}, scores.data(), largest, weight});
  }
  const bool* wanted = mask ? mask->data() : nullptr;
  std::vector<WordSum> best;
  {
    const WithoutGil released;
    best = largest_sums(std::move(lists), k, [&](int64_t number) {
      const int64_t place = catalog.place_of_number(number);
      return place >= 0 && (!wanted || wanted[place]);
    });
  }
  auto numbers = allocate<int64_t>({best.size()});
  auto sums = allocate<double>({best.size()});
  std::ranges::transform(best, numbers.mutable_data(), &WordSum::number);
  std::ranges::transform(best, sums.mutable_data(), &WordSum::sum);
  return py::make_tuple(numbers, sums);
}

// A context manager that Ctrl-C cannot leave half done. Python looks for signals as a function
// starts, so an __exit__ that is written in Python can be interrupted before its first line.
struct GuardedBlock {
  void call_or_release(const py::function& step) const {
    try {
      step();
    } catch (const py::error_already_set&) {
      release();
      throw;
    }
  }

  void enter() const { call_or_release(begin); }

  void exit(const py::object& error_type, const py::object&, const py::object&) const {
    if (error_type.is_none()) call_or_release(finish);
    call_or_release(release);
  }

  // `finish` is called only if the block has raised nothing. `release` is called in any case, and
  // a second time if it is interrupted.
  py::function begin, finish, release;
};

}  // namespace

void bind_store(py::module_& module) {
  module.def("calls_for_own_locks", calls_for_own_locks);
  module.def("carry", carry_bytes);
  module.def("best_by_words", best_by_words);
  py::class_<GuardedBlock>(module, "GuardedBlock")
      .def(py::init<py::function, py::function, py::function>())
      .def("__enter__", &GuardedBlock::enter)
      .def("__exit__", &GuardedBlock::exit);
}

}  // namespace nnk::bindings
