// How the tiled kernels divide a stencil among blocks.
//
// Dilation is removed first. Pixels a whole number of steps apart form a lattice, and a dilated
// stencil only ever pairs pixels of one lattice. A tile is a rectangle of one lattice; on it,
// vertical shifts are 1 apart and horizontal shifts are `spacing` apart. A shift block is a
// rectangle of the patch, and a region is the part of the other input that a tile reaches under one
// shift block.

#pragma once

#include <cstdint>
#include <limits>

#include "ops/common/accessor.h"
#include "ops/common/divider.h"
#include "ops/correlation/cuda/plan.h"
#include "ops/correlation/geometry.h"

namespace sceneops::correlation_ops {

// A tensor as seen from one point of a lattice. Indices count forward from there: being unsigned
// makes each product with a 64-bit stride two instructions instead of five.
template <class T>
struct LatticeView {
  T* origin;
  int64_t channel_stride;
  int64_t row_stride;
  int64_t column_stride;

  SCENEOPS_INLINE T* at(int64_t channel, uint32_t row, uint32_t column) const {
    return origin + (channel * channel_stride + row * row_stride + column * column_stride);
  }
};

// A block's tile. Rows and columns count lattice points.
struct Tile {
  int image;
  int y;  // The pixel of the tile's first point.
  int x;
  int step_y;  // Pixels between lattice points.
  int step_x;
  int height;  // Of the lattice.
  int width;
  int row;  // The tile's first point.
  int column;
  int part;  // Which of the blocks that share the tile this is.

  // The view from a point near the tile's first; it need not be inside the image.
  template <class T>
  SCENEOPS_INLINE LatticeView<T> view(const Accessor& tensor, int row_offset = 0,
                                      int column_offset = 0) const {
    return {tensor.at<T>(static_cast<uint32_t>(image), 0, y + row_offset * step_y,
                         x + column_offset * step_x),
            tensor.channel_stride, tensor.row_stride * static_cast<uint32_t>(step_y),
            tensor.column_stride * static_cast<uint32_t>(step_x)};
  }
};

class TileGrid {
 public:
  static constexpr int kImagesPerLayer = 1 << 15;  // Images run along the grid's y, then its z.

  TileGrid(const Stencil& stencil, const Plan& plan, int64_t parts)
      : height_(stencil.height),
        width_(stencil.width),
        images_(static_cast<int>(stencil.images)),
        tile_height_(plan.tile_height),
        tile_width_(plan.tile_width),
        parts_(static_cast<int>(min<int64_t>(parts, std::numeric_limits<int>::max()))),
        step_y_(stencil.vertical.step),
        step_x_(stencil.horizontal.step / plan.spacing),
        tiles_x_(ceil_div(ceil_div(width_, step_x_.divisor()), tile_width_)),
        tiles_y_(ceil_div(ceil_div(height_, step_y_.divisor()), tile_height_)) {}

  SCENEOPS_INLINE int images() const { return images_; }
  int column_step() const { return step_x_.divisor(); }

  int64_t blocks_per_image() const {
    return int64_t{parts_.divisor()} * step_x_.divisor() * tiles_x_.divisor() * tiles_y_.divisor() *
           step_y_.divisor();
  }

  // Blocks that read the same memory are neighbours in this order, for hits in the L2 cache.
  SCENEOPS_INLINE Tile tile(int block, int image) const {
    Tile tile{};
    tile.image = image;
    tile.part = parts_.divmod(block);
    const int phase_x = step_x_.divmod(block);
    tile.column = tiles_x_.divmod(block) * tile_width_;
    tile.row = tiles_y_.divmod(block) * tile_height_;
    const int phase_y = block;
    tile.step_y = step_y_.divisor();
    tile.step_x = step_x_.divisor();
    tile.y = phase_y + tile.row * tile.step_y;
    tile.x = phase_x + tile.column * tile.step_x;
    tile.height = step_y_.divide(height_ - phase_y + tile.step_y - 1);
    tile.width = step_x_.divide(width_ - phase_x + tile.step_x - 1);
    return tile;
  }

 private:
  int height_;
  int width_;
  int images_;
  int tile_height_;
  int tile_width_;
  Divider parts_;
  Divider step_y_;
  Divider step_x_;
  Divider tiles_x_;
  Divider tiles_y_;
};

// The shifts that a block works on at once: vertical ones u_begin.. and horizontal ones
// v_begin..v_end. They read a region that starts at (row_offset, column_offset) from the tile.
struct ShiftBlock {
  int u_begin;
  int u_count;
  int v_begin;
  int v_end;
  int row_offset;
  int column_offset;
  int first_point;  // The column of that region which shift v_begin pairs with the tile's first.
};

// The slots of a chunk that hold shifts, where shifts and slots are equally far apart.
struct SlotRange {
  int first_shift;  // That of slot 0, even if it comes before the patch.
  int begin;
  int end;

  SCENEOPS_INLINE bool has(int slot) const { return slot >= begin && slot < end; }
  SCENEOPS_INLINE unsigned mask() const { return end > begin ? (1U << end) - (1U << begin) : 0; }
  SCENEOPS_INLINE bool has_all() const { return begin == 0 && end > kChunkSlots; }
};

// The patch, cut into shift blocks.
//
// Along a row, shifts are handled in chunks of nine slots. Neighbouring chunks share a slot, so
// each starts a multiple of four points from the tile and can be read with aligned vectors. A shift
// that falls on a shared slot belongs to the later chunk.
class ShiftGrid {
 public:
  // `slot_points` is the distance between slots. A mirrored grid runs over the negated shifts,
  // which lead from input2 back to input1: its (u, v) counts from the patch's last shift.
  ShiftGrid(const Stencil& stencil, const Plan& plan, int slot_points, bool mirrored = false)
      : rows_(stencil.vertical.count),
        columns_(stencil.horizontal.count),
        block_rows_(plan.shift_rows),
        block_points_(plan.chunks * kChunkSlots * slot_points),
        chunk_points_(kChunkSlots * slot_points),
        lowest_row_(mirrored ? -stencil.vertical.highest() : stencil.vertical.lowest()),
        spacing_(plan.spacing) {
    const Shifts& shifts = stencil.horizontal;
    const int lowest_point = (mirrored ? -shifts.highest() : shifts.lowest()) * plan.spacing;
    origin_ = floor_div(lowest_point, kRunPixels) * kRunPixels;
    lead_ = lowest_point - origin_;
    points_ = round_up(max(lead_ + (columns_ - 1) * plan.spacing, 1), chunk_points_);
    column_blocks_ = Divider(ceil_div(points_, block_points_));
  }

  int chunks() const { return points_ / chunk_points_; }

  SCENEOPS_INLINE int64_t blocks() const {
    return int64_t{(rows_ + block_rows_ - 1) / block_rows_} * column_blocks_.divisor();
  }

  // The most horizontal shifts in one block.
  int block_columns() const { return min(block_points_ / spacing_.divisor() + 1, columns_); }

  SCENEOPS_INLINE int spacing() const { return spacing_.divisor(); }

  SCENEOPS_INLINE ShiftBlock block(int index) const {
    const int begin = column_blocks_.divmod(index) * block_points_;
    const int end = begin + block_points_;
    ShiftBlock block{};
    block.u_begin = index * block_rows_;
    block.u_count = min(block_rows_, rows_ - block.u_begin);
    block.v_begin = shifts_before(begin);
    block.v_end = end >= points_ ? columns_ : shifts_before(end);
    block.row_offset = lowest_row_ + block.u_begin;
    block.column_offset = origin_ + begin;
    block.first_point = lead_ + block.v_begin * spacing() - begin;
    return block;
  }

  // The horizontal shift that lies `point` points into a chunk of a block, or -1 if there is none.
  SCENEOPS_INLINE int shift_at(const ShiftBlock& block, int chunk, int point) const {
    const int from_origin = block.column_offset - origin_ + chunk * chunk_points_ + point;
    const int last_point = from_origin == points_ ? chunk_points_ : chunk_points_ - 1;
    const int v = spacing_.divide(max(from_origin - lead_, 0));
    const bool is_slot = is_inside(point, last_point + 1) && from_origin - point < points_;
    return is_slot && lead_ + v * spacing() == from_origin && v < columns_ ? v : -1;
  }

  template <int kSpacing>
  SCENEOPS_INLINE SlotRange slots(const ShiftBlock& block, int chunk) const {
    const int start = block.column_offset - origin_ + chunk * chunk_points_;
    const int first_shift = (start - lead_) / kSpacing;
    const int owned = start + chunk_points_ == points_ ? kChunkSlots + 1 : kChunkSlots;
    const int end = start < points_ ? min(columns_ - first_shift, owned) : 0;
    return {first_shift, max(-first_shift, 0), end};
  }

  // Whether this chunk of a block starts before the end of the patch.
  SCENEOPS_INLINE bool has_chunk(const ShiftBlock& block, int chunk) const {
    return block.column_offset - origin_ + chunk * chunk_points_ < points_;
  }

 private:
  SCENEOPS_INLINE int shifts_before(int point) const {
    return min(spacing_.divide(max(point - lead_, 0) + spacing() - 1), columns_);
  }

  int rows_;
  int columns_;
  int block_rows_;
  int block_points_;
  int chunk_points_;
  int lowest_row_;
  int origin_;  // The first slot, in points from the tile.
  int lead_;    // From the first slot to the first shift.
  int points_;  // From the first slot to the last.
  Divider spacing_;
  Divider column_blocks_;
};

// Whether any pixel of the tile has a partner inside the image under these shifts.
SCENEOPS_INLINE bool reaches_image(const Tile& tile, const ShiftBlock& block, int region_height,
                                   int region_width) {
  const int row = tile.row + block.row_offset;
  const int column = tile.column + block.column_offset;
  return row < tile.height && row + region_height > 0 && column < tile.width &&
         column + region_width > 0;
}

}  // namespace sceneops::correlation_ops
