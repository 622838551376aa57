// The catalog without Python: two segments with a removed row, and C++ strings as objects.
#include "search/catalog/catalog.hpp"

#include <stdexcept>
#include <string>

#include "check.hpp"

namespace nnk::tests {
namespace {

using Integers = std::vector<int64_t>;

const std::string& text_of(void* object) { return *static_cast<const std::string*>(object); }

// The hash is poor on purpose, so that unequal ids must be told apart by comparing them.
constexpr ObjectProtocol kStrings{
    .to_id = [](void* object) { return Id{0, object}; },
    .hash = [](void* object) -> int64_t { return std::ssize(text_of(object)); },
    .equal = [](void* a, void* b) { return text_of(a) == text_of(b); },
};

std::vector<void*> objects_of(std::vector<std::string>& texts) {
  std::vector<void*> objects;
  for (std::string& text : texts) objects.push_back(&text);
  return objects;
}

}  // namespace

void test_catalog() {
  // The first segment has the numbers 0 to 2 and no ids. The second has chosen numbers, and ids.
  const Integers later_numbers{4, 6, 7};
  std::vector<std::string> texts{"a", "b", "c"}, asked{"c", "b", "d", "a"};
  const std::vector<void*> objects = objects_of(texts), asked_objects = objects_of(asked);
  const IdView ids(objects, kStrings);
  const std::vector<uint64_t> hashes{ids.hash_at(0), ids.hash_at(1), ids.hash_at(2)};
  const std::vector<std::shared_ptr<const RowNames>> names{
      std::make_shared<RowNames>(3, 0, nullptr, std::nullopt, std::span<const uint64_t>{}),
      std::make_shared<RowNames>(3, 0, later_numbers.data(), ids, hashes)};
  const Catalog whole(names, {nullptr, nullptr}, 8);
  const Catalog catalog(names, whole.tombstones_with(Integers{1, 4}), 8);
  check(catalog.sizes() == std::vector<size_t>{2, 2} && catalog.has_object_ids() &&
            whole.removed_by(catalog.tombstones()) == Integers{1, 4},
        "a catalog's removed rows");

  const Integers places{0, 1, 2, 3};
  Integers found(4), rows(4);
  catalog.split(places, found.data(), rows.data());
  check(found == Integers{0, 0, 1, 1} && rows == Integers{0, 2, 0, 2}, "the rows at places");
  catalog.numbers_at(places, found.data());
  check(found == Integers{0, 2, 4, 7}, "the numbers at places");
  std::string shown;
  catalog.each_id(places, [&](size_t, Id id) {
    shown += id.object ? text_of(id.object) : std::to_string(id.value);
  });
  check(shown == "02ac", "the ids at places");

  const Integers asked_numbers{7, 1, 2, 5};
  catalog.find_numbers(IdView(asked_numbers), found.data());
  check(found == Integers{3, -1, 1, -1}, "the places of numbers");
  catalog.find_ids(IdView(asked_objects, kStrings), found.data());
  check(found == Integers{3, -1, -1, 2}, "the places of ids");

  const uint8_t by_number[] = {0, 1, 1, 1, 0, 1, 1, 1};
  std::vector<uint8_t> by_place(4);
  catalog.mask_by_place(by_number, by_place.data());
  check(by_place == std::vector<uint8_t>{0, 1, 0, 1}, "a mask by place");

  for (const int64_t place : {-1, 4}) {
    bool refused = false;
    try {
      catalog.numbers_at({&place, 1}, found.data());
    } catch (const std::out_of_range&) {
      refused = true;
    }
    check(refused, "a place out of range");
  }
}

}  // namespace nnk::tests
