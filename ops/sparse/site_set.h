#pragma once

#include <vector>

#include "ops/sparse/host.h"

namespace sceneops::sparse_ops {

// Distinct sites in ascending order, with an index of them. On the CPU they are checked and counted
// at once. On a GPU nothing waits: the count and any fault stay there until wait() or defer(), and
// meanwhile all work is safe, whatever the sites were.
class SiteSet {
 public:
  // A caller's sites, which keep their rows. `mask` may be undefined.
  SiteSet(const ArgumentChecker& check, const at::Tensor& sites, const Grid& grid,
          const at::Tensor& mask = at::Tensor());

  // The sites of `grid` whose windows hold one of `inputs`. A GPU has room for at most `capacity`.
  SiteSet(const SiteSet& inputs, const Window& window, const Grid& grid, int64_t capacity);

  const at::Tensor& sites() const { return sites_; }

  Rows rows() const { return {sites_.size(0), address<int>(status_)}; }

  // The map by which these sites read `inputs`.
  at::Tensor neighbors_in(const SiteSet& inputs, const Window& window) const;

  // Returns the contiguous `features` in the sites' ascending order, which their rows have from now
  // on, and padded with zeros to `channels`.
  at::Tensor sort_rows(const at::Tensor& features, int64_t channels);

  // Fills `dense`, a (B, C, *spatial_shape) tensor with any strides, from the first C columns of
  // the contiguous `features`.
  void densify(const at::Tensor& features, const at::Tensor& dense) const;

  // These three also cover the sets from which this one was reached.

  // Raises for a site that is repeated or out of range, and returns whether there was room for all.
  // Afterwards sites() has no spare rows.
  bool wait();
  // Hands the check to DeferredChecks or, if nobody collects, makes it a device-side assertion.
  void defer() const;
  // Waits, unless a CUDA graph is being captured.
  void check_or_defer();

 private:
  struct Source {
    ArgumentChecker check;
    at::Tensor sites;
    at::Tensor mask;
    Grid grid;

    GivenSites given() const { return {address<int>(sites), address<bool>(mask), sites.size(0)}; }
  };

  static std::vector<int64_t> checked_keys(const Source& source, const at::Tensor& order);
  void hold(std::vector<int64_t> keys);
  TrieParams allocate_trie(int64_t capacity);

  Source source_;
  Grid grid_;
  at::Tensor sites_;
  at::Tensor order_;  // The row of each site, or undefined for its place.
  std::vector<int64_t> keys_;
  SiteTrie trie_;
  at::Tensor nodes_;
  at::Tensor status_;
};

}  // namespace sceneops::sparse_ops
