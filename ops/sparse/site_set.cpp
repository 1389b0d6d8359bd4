#include "ops/sparse/site_set.h"

#include "ops/common/torch/deferred_checks.h"

namespace sceneops::sparse_ops {

SiteSet::SiteSet(const ArgumentChecker& check, const at::Tensor& sites, const Grid& grid,
                 const at::Tensor& mask)
    : source_{check, sites.contiguous(), mask.defined() ? mask.contiguous() : mask, grid},
      grid_(grid),
      order_(allocate({sites.size(0)}, at::kInt, sites)) {
  if (sites.is_cpu()) {
    hold(checked_keys(source_, order_));
    return;
  }
  const TrieParams params = allocate_trie(sites.size(0));
  on_gpu(sites.device(),
         [&](auto gpu) { build_trie(gpu, params, source_.given(), address<int>(order_)); });
}

SiteSet::SiteSet(const SiteSet& inputs, const Window& window, const Grid& grid, int64_t capacity)
    : source_(inputs.source_), grid_(grid) {
  const ReachedSites reached{Reach(window), address<int>(inputs.sites_), inputs.rows()};
  if (inputs.sites_.is_cpu()) {
    hold(sorted_keys(Cpu(), grid, reached));
    return;
  }
  const TrieParams params = allocate_trie(
      std::min({capacity, grid.cells(), reached.rows.capacity * reached.reach.most_windows}));
  on_gpu(sites_.device(),
         [&](auto gpu) { build_trie(gpu, params, reached, address<Status>(inputs.status_)); });
}

std::vector<int64_t> SiteSet::checked_keys(const Source& source, const at::Tensor& order) {
  const auto& [check, sites, mask, grid] = source;
  int* const rows = address<int>(order);
  std::vector<int64_t> keys = sorted_keys(Cpu(), grid, source.given(), rows);
  for (size_t place = 0; place < keys.size(); ++place) {
    if (keys[place] > (place == 0 ? kNoKey : keys[place - 1])) continue;
    const int row = rows[place];
    const c10::ArrayRef<int> site(address<int>(sites) + row * sites.size(1), sites.size(1));
    check.require(keys[place] != kNoKey, "sites", c10::str(site, " in row ", row),
                  "lie within batch_size ", grid.batch_size, " and spatial_shape ",
                  at::IntArrayRef(grid.size).slice(kAxes - grid.axes));
    check.require(false, "sites",
                  c10::str(site, " repeated in rows ", rows[place - 1], " and ", row),
                  "be distinct");
  }
  return keys;
}

void SiteSet::hold(std::vector<int64_t> keys) {
  keys_ = std::move(keys);
  sites_ = allocate({std::ssize(keys_), 1 + grid_.axes}, at::kInt, source_.sites);
  check_row_count(source_.check, "the result's sites", sites_);
  write_sites(Cpu(), grid_, keys_, address<int>(sites_));
}

TrieParams SiteSet::allocate_trie(int64_t capacity) {
  const at::Tensor& near = source_.sites;
  trie_ = SiteTrie(grid_, capacity);
  nodes_ = allocate({trie_.node_count()}, at::kLong, near);
  trie_.nodes = address<SiteTrie::Node>(nodes_);
  sites_ = allocate({capacity, 1 + grid_.axes}, at::kInt, near);
  status_ = allocate({2}, at::kInt, near);
  return {grid_, trie_, address<int>(sites_), address<Status>(status_)};
}

at::Tensor SiteSet::neighbors_in(const SiteSet& inputs, const Window& window) const {
  at::Tensor neighbors = allocate({sites_.size(0), window.taps()}, at::kInt, sites_);
  const NeighborParams params{inputs.grid_,           address<int>(inputs.order_), window,
                              address<int>(sites_),   address<int>(order_),        rows(),
                              address<int>(neighbors)};
  if (sites_.is_cpu()) {
    find_neighbors(Cpu(), params, inputs.keys_);
  } else {
    on_gpu(sites_.device(), [&](auto gpu) { find_neighbors(gpu, params, inputs.trie_); });
  }
  return neighbors;
}

at::Tensor SiteSet::sort_rows(const at::Tensor& features, int64_t channels) {
  at::Tensor sorted = allocate({sites_.size(0), channels}, features.scalar_type(), features);
  const at::Tensor order = std::exchange(order_, at::Tensor());
  if (features.numel() == 0) return sorted;
  dispatch_bits(static_cast<int>(features.element_size()), [&]<class Bits>(Bits) {
    run_step(features, rows(), channels,
             Reorder<Bits>{matrix_of(features), address<int>(order), matrix_of(sorted)});
  });
  return sorted;
}

void SiteSet::densify(const at::Tensor& features, const at::Tensor& dense) const {
  if (dense.zero_().numel() == 0) return;
  const Site strides{dense.stride(0), {dense.stride(-3), dense.stride(-2), dense.stride(-1)}};
  dispatch_bits(static_cast<int>(dense.element_size()), [&]<class Bits>(Bits) {
    run_step(dense, rows(), dense.size(1),
             Densify<Bits>{grid_, address<int>(sites_), address<int>(order_), matrix_of(features),
                           address<Bits>(dense), strides, dense.stride(1)});
  });
}

bool SiteSet::wait() {
  if (sites_.is_cpu()) return true;
  const Status status = *address<Status>(status_.cpu());
  if (status.fault == kBadSite) {
    // The CPU finds the same fault, and names it.
    const auto& [check, sites, mask, grid] = source_;
    const Source copy{check, sites.cpu(), mask.defined() ? mask.cpu() : mask, grid};
    checked_keys(copy, allocate({sites.size(0)}, at::kInt, copy.sites));
  }
  sites_ = first_rows(sites_, status.count);
  return status.fault == kNoFault;
}

void SiteSet::defer() const {
  DeferredChecks::defer_or_assert(
      status_[1].eq(static_cast<int>(kNoFault)),
      "sceneops: a site is repeated or out of range, or a level is full");
}

void SiteSet::check_or_defer() {
  if (may_synchronize(sites_.device())) {
    wait();
  } else {
    defer();
  }
}

}  // namespace sceneops::sparse_ops
