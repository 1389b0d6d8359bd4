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

ASHEngine::ASHEngine(HashState state, bool grow) : grow_(grow) {
  adopt(std::move(state));
  hash_ops::check_state(ArgumentChecker("ASHEngine"), {&slots_, keys_, &live_, &heap_, &meta_});
}

void ASHEngine::adopt(HashState state) {
  std::tie(slots_, keys_, live_, heap_, meta_) = std::move(state);
}

void ASHEngine::insert_keys(const at::Tensor& keys, bool check) {
  assign(keys, check);
}

HashInsertion ASHEngine::assign(const at::Tensor& keys, bool check) {
  const at::Tensor query = keys.to(device());
  if (grow_) reserve(capacity_for(query));
  return hash_insert_(slots_, keys_, live_, heap_, meta_, query, check);
}

int64_t ASHEngine::capacity_for(const at::Tensor& keys) const {
  return hash_capacity_for(slots_, keys_, meta_, keys.to(device())).item<int64_t>();
}

void ASHEngine::insert(const at::Tensor& keys, const Named& values, const Named& external_values,
                       bool check) {
  const PairedValues paired(ArgumentChecker("ASHEngine::insert"), values, external_values);
  hash_insert_values_(slots_, keys_, live_, heap_, meta_, keys.to(device()), paired.sources,
                      paired.targets, check);
}

HashLookup ASHEngine::find(const at::Tensor& keys) const {
  return hash_find(slots_, keys_, meta_, keys.to(device()));
}

void ASHEngine::erase(const at::Tensor& keys) {
  hash_erase_(slots_, keys_, live_, heap_, meta_, keys.to(device()));
}

void ASHEngine::clear() {
  hash_clear_(slots_, keys_, live_, heap_, meta_);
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
  HashState resized = hash_resize(keys_, live_, heap_, meta_, capacity);
  const std::vector<at::Tensor> moved =
      hash_compact_values(keys_, live_, capacity, paired.sources, paired.targets);
  for (size_t i = 0; i < moved.size(); ++i) paired.targets[i].detach().copy_(moved[i]);
  adopt(std::move(resized));
}

void ASHEngine::reserve(int64_t capacity) {
  if (capacity > this->capacity()) adopt(hash_resize(keys_, live_, heap_, meta_, capacity, false));
}

ASHEngine ASHEngine::to(c10::Device device) const {
  const auto copies = [&](const auto&... parts) {
    return HashState{parts.to(device, parts.scalar_type(), false, true)...};
  };
  return ASHEngine(std::apply(copies, state()), grow_);
}

ASHEngine::Named ASHEngine::state_dict() const {
  const auto [heap, keys, indices, size] = hash_pack(keys_, live_, heap_, meta_);
  return {{"_heap", heap},
          {"_keys", keys},
          {"_indices", indices},
          {"_size", size},
          {"_version", at::full({1}, hash_ops::kFormatVersion, size.options())}};
}

void ASHEngine::load_state_dict(const Named& entries) {
  const ArgumentChecker check("ASHEngine::load_state_dict");
  const auto entry = [&](const std::string& name) {
    check.require(entries.contains(name), "entries", "none", "hold ", name);
    return entries.at(name).to(device());
  };
  if (entries.contains("_version")) {
    const auto version = entry("_version").item<int64_t>();
    check.require(version == hash_ops::kFormatVersion, "_version", version, "be ",
                  hash_ops::kFormatVersion);
  }
  const at::Tensor keys = entry("_keys");
  check.require(keys.dim() == 2 && keys.size(1) == dim() && (grow_ || keys.size(0) == capacity()),
                "_keys", keys.sizes(), "have the map's shape, ", keys_.sizes());
  adopt(hash_unpack(entry("_heap"), keys, entry("_indices"), entry("_size"), keys_.scalar_type()));
}

}  // namespace sceneops
