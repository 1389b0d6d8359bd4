#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "ops/common/cpu/parallel.h"
#include "ops/detection/boxes_3d_kernels.h"

namespace sceneops::detection_ops {

void decode_rows_3d(Cpu cpu, const Decode3dParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    for_each_item(cpu, params.rows, 100 + int64_t{20} * params.classes, DecodeBox3d<T>{params});
  });
}

void list_rows(Cpu /*cpu*/, const ListParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    const RowLister<T> lister{params};
    parallel_ranges(params.images, 32 * params.listed, [&](int64_t begin, int64_t end) {
      std::vector<int64_t> rows(params.listed);
      for (int64_t image = begin; image < end; ++image) {
        const int64_t* const labels = params.labels + image * params.kept;
        std::iota(rows.begin(), rows.end(), 0);
        std::sort(rows.begin(), rows.begin() + lister.rows_to_sort(image),
                  [&](int64_t a, int64_t b) {
                    return std::pair(labels[a], a) < std::pair(labels[b], b);
                  });
        for (int64_t place = 0; place < params.listed; ++place)
          lister.move(image, rows[place], place);
      }
    });
  });
}

}  // namespace sceneops::detection_ops
