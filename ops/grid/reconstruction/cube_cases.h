// The case table of marching cubes, derived at compile time: a cube's triangles for each set of
// inside corners.
//
// On each face, the surface cuts off every chain of adjacent inside corners. That depends on the
// face's four corners alone, so the two cubes that share it agree, and no crack opens. The cuts
// join into loops, and each loop is filled with a triangle fan.

#pragma once

#include "ops/grid/lattice.h"

namespace sceneops::grid_ops {

constexpr int kEdges = 12;
constexpr int kCases = 1 << kCorners;

// Edge e runs along axis e / 4. Its two low bits are its coordinates on the next two axes.
SCENEOPS_INLINE constexpr int axis_of_edge(int edge) {
  return edge >> 2;
}

SCENEOPS_INLINE constexpr int low_corner_of_edge(int edge) {
  const int rotated = (edge & 3) << (axis_of_edge(edge) + 1);
  return (rotated | rotated >> kAxes) & 7;
}

// Up to five triangles, four bits for each of their edges, and their number in the top four bits.
struct CubeCase {
  static constexpr int kCountShift = 60;

  uint64_t bits;

  SCENEOPS_INLINE constexpr int triangles() const { return static_cast<int>(bits >> kCountShift); }

  SCENEOPS_INLINE constexpr int edge(int triangle, int vertex) const {
    return static_cast<int>(bits >> 4 * (3 * triangle + vertex) & 15);
  }

  constexpr void add(uint64_t a, uint64_t b, uint64_t c) {
    bits += ((a | b << 4 | c << 8) << 12 * triangles()) + (uint64_t{1} << kCountShift);
  }
};

struct CubeCases {
  CubeCase of[kCases];
};

namespace derivation {

constexpr int kNoEdge = -1;

constexpr int edge_between(int corner, int other) {
  const int axis = (corner ^ other) >> 1;
  const int low = corner & other;
  return 4 * axis + ((low | low << kAxes) >> (axis + 1) & 3);
}

constexpr bool share_a_face(int edge, int other) {
  const int along = 1 << axis_of_edge(edge) | 1 << axis_of_edge(other);
  return (along | (low_corner_of_edge(edge) ^ low_corner_of_edge(other))) != 7;
}

// Going round each face anticlockwise, as seen from outside, a cut leads from the edge that enters
// a chain of inside corners to the edge that leaves it. Loops then face away from the inside.
constexpr void cut_faces(int inside, int (&next)[kEdges]) {
  for (int& edge : next) edge = kNoEdge;
  for (int face = 0; face < 2 * kAxes; ++face) {
    const int axis = face / 2;
    const int side = face % 2;
    const int base = side << axis;
    const int u = 1 << (axis + 2 - side) % kAxes;
    const int v = 1 << (axis + 1 + side) % kAxes;
    const int corners[] = {base, base | u, base | u | v, base | v};
    const auto holds = [&](int i) { return (inside >> corners[i % 4] & 1) != 0; };
    const auto edge_after = [&](int i) {
      return edge_between(corners[i % 4], corners[(i + 1) % 4]);
    };
    for (int i = 0; i < 4; ++i) {
      if (holds(i) || !holds(i + 1)) continue;
      int last = i + 1;
      while (holds(last + 1)) ++last;
      next[edge_after(i)] = edge_after(last);
    }
  }
}

// A fan's inner edges must not lie in a face, where the next cube could have the same edge. Every
// loop has such a fan: if not, this search would not end, and the table would not compile.
constexpr int apex_of_loop(int start, const int (&next)[kEdges]) {
  for (int apex = start;; apex = next[apex]) {
    bool is_clear = true;
    for (int edge = next[next[apex]]; next[edge] != apex; edge = next[edge]) {
      is_clear = is_clear && !share_a_face(apex, edge);
    }
    if (is_clear) return apex;
  }
}

constexpr CubeCase derive_case(int inside) {
  int next[kEdges] = {};
  cut_faces(inside, next);
  CubeCase result{};
  bool is_done[kEdges] = {};
  for (int start = 0; start < kEdges; ++start) {
    if (next[start] == kNoEdge || is_done[start]) continue;
    const int apex = apex_of_loop(start, next);
    is_done[apex] = is_done[next[apex]] = true;
    for (int edge = next[apex]; next[edge] != apex; edge = next[edge]) {
      result.add(apex, edge, next[edge]);
      is_done[next[edge]] = true;
    }
  }
  return result;
}

}  // namespace derivation

constexpr CubeCases derive_cube_cases() {
  CubeCases cases{};
  for (int inside = 0; inside < kCases; ++inside)
    cases.of[inside] = derivation::derive_case(inside);
  return cases;
}

}  // namespace sceneops::grid_ops
