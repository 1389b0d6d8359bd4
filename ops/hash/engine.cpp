// ASHEngine's methods, which call the operators of hash.h on the tensors that it owns.

#include "ops/hash/engine.h"

#include <ATen/ops/full.h>

#include "ops/hash/checks.h"

namespace sceneops {
namespace {

struct PairedValues {
  PairedValues(const ArgumentChecker& check, const ASHEngine::Named& from,
               const ASHEngine::Named& to) {
    check.require(from.size() == to.size(), "the two sets of values", from.size(),
                  "have the same names, ", to.size(), " of them");
    for (const auto& [name, source] : from) {
      check.require(to.contains(name), "the two sets of values", name, "have the same names");
      sources.push_back(source);
      targets.push_back(to.at(name));
    }
  }

  std::vector<at::Tensor> sources;
  std::vector<at::Tensor> targets;
};

}  // namespace

ASHEngine::ASHEngine(int64_t dim, int64_t capacity, c10::Device device, at::ScalarType key_dtype,
                     bool grow)
    : ASHEngine(hash_create(dim, capacity, key_dtype, device), grow) {}

ASHEngine::ASHEngine(HashState state, bool grow, std::vector<at::Tensor> rows)
    : rows_(std::move(rows)), grow_(grow) {
  std::tie(slots_, keys_, live_, heap_, meta_) = std::move(state);
  const ArgumentChecker check("ASHEngine");
  const hash_ops::State guarded{&slots_, keys_, &live_, &heap_, &meta_};
  hash_ops::check_state(check, guarded);
  hash_ops::check_storage(check, guarded, rows_);
  dim_ = keys_.size(1);
}

int64_t ASHEngine::capacity() const {
  const hash_ops::Guard guard(keys_);
  return keys_.size(0);
}

void ASHEngine::insert_keys(const at::Tensor& keys, bool check) {
  assign(keys, check);
}

HashInsertion ASHEngine::assign(const at::Tensor& keys, bool check) {
  if (!grow_) return hash_insert_(slots_, keys_, live_, heap_, meta_, moved(keys), check);
  return hash_insert_growing_(slots_, keys_, live_, heap_, meta_, moved(keys), {}, rows_, 0, check);
}

int64_t ASHEngine::capacity_for(const at::Tensor& keys) const {
  return hash_capacity_for(slots_, keys_, meta_, moved(keys)).item<int64_t>();
}

void ASHEngine::insert(const at::Tensor& keys, const Named& values, const Named& external_values,
                       bool check) {
  const PairedValues paired(ArgumentChecker("ASHEngine::insert"), values, external_values);
  hash_insert_values_(slots_, keys_, live_, heap_, meta_, moved(keys), paired.sources,
                      paired.targets, check);
}

HashLookup ASHEngine::find(const at::Tensor& keys) const {
  return hash_find(slots_, keys_, meta_, moved(keys));
}

void ASHEngine::erase(const at::Tensor& keys) {
  hash_erase_values_(slots_, keys_, live_, heap_, meta_, moved(keys), rows_);
}

void ASHEngine::clear() {
  hash_clear_values_(slots_, keys_, live_, heap_, meta_, rows_);
}

int64_t ASHEngine::size() const {
  return hash_counts(keys_, meta_)[0].item<int64_t>();
}

int64_t ASHEngine::failed_inserts() const {
  return hash_counts(keys_, meta_)[1].item<int64_t>();
}

at::Tensor ASHEngine::keys() const {
  return std::get<0>(items());
}

HashItems ASHEngine::items() const {
  return hash_items(keys_, live_);
}

void ASHEngine::verify() const {
  hash_verify(slots_, keys_, live_, heap_, meta_);
}

void ASHEngine::resize(int64_t capacity, const Named& old_external_values,
                       const Named& new_external_values) {
  const PairedValues paired(ArgumentChecker("ASHEngine::resize"), old_external_values,
                            new_external_values);
  hash_resize_(slots_, keys_, live_, heap_, meta_, capacity, rows_, paired.sources, paired.targets);
}

void ASHEngine::reserve(int64_t capacity) {
  hash_reserve_(slots_, keys_, live_, heap_, meta_, capacity, rows_);
}

ASHEngine ASHEngine::to(c10::Device device) const {
  const hash_ops::Guard guard(keys_);
  const auto copy = [&](const at::Tensor& part) {
    return part.detach().to(device, part.scalar_type(), false, true);
  };
  std::vector<at::Tensor> rows(rows_.size());
  std::ranges::transform(rows_, rows.begin(), copy);
  return ASHEngine({copy(slots_), copy(keys_), copy(live_), copy(heap_), copy(meta_)}, grow_, rows);
}

ASHEngine::Named ASHEngine::state_dict() const {
  const hash_ops::Guard guard(keys_);
  return {{"slots", slots_.detach()},
          {"stored_keys", keys_.detach()},
          {"live", live_.detach()},
          {"heap", heap_.detach()},
          {"meta", meta_.detach()}};
}

ASHEngine::Named ASHEngine::compact_state_dict() const {
  const auto [heap, keys, indices, size] = hash_pack(keys_, live_, heap_, meta_);
  return {{"_heap", heap},
          {"_keys", keys},
          {"_indices", indices},
          {"_size", size},
          {"_version", at::full({1}, hash_ops::kFirstVersion, size.options())}};
}

void ASHEngine::load_state_dict(const Named& entries) {
  const ArgumentChecker check("ASHEngine::load_state_dict");
  const auto entry = [&](const std::string& name) {
    check.require(entries.contains(name), "entries", "none", "hold ", name);
    return moved(entries.at(name)).contiguous();
  };
  if (entries.contains("_version")) {
    const auto version = entry("_version").item<int64_t>();
    check.require(version == hash_ops::kFirstVersion, "_version", version, "be ",
                  hash_ops::kFirstVersion);
  }
  const bool is_compact = !entries.contains("stored_keys");
  const char* const name = is_compact ? "_keys" : "stored_keys";
  const at::Tensor keys = entry(name);
  check.require(keys.dim() == 2 && keys.size(1) == dim() && (grow_ || keys.size(0) == capacity()),
                name, keys.sizes(), "have the map's shape, [", capacity(), ", ", dim(), "]");
  const auto unpacked = [&](const auto&... parts) {
    return hash_unpack(parts..., keys_.scalar_type());
  };
  const auto [slots, stored_keys, live, heap, meta] =
      is_compact
          ? unpacked(entry("_heap"), keys, entry("_indices"), entry("_size"))
          : std::apply(unpacked, hash_pack(keys, entry("live"), entry("heap"), entry("meta")));
  hash_assign_(slots_, keys_, live_, heap_, meta_, rows_, {slots, stored_keys, live, heap, meta});
}

}  // namespace sceneops
