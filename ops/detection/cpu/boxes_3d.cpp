#include "ops/common/cpu/parallel.h"
#include "ops/detection/boxes_3d_kernels.h"

namespace sceneops::detection_ops {

void decode_rows_3d(Cpu cpu, const Decode3dParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    for_each_item(cpu, params.rows, 100 + int64_t{20} * params.classes, DecodeBox3d<T>{params});
  });
}

void list_rows(Cpu cpu, const ListParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    for_each_item(cpu, params.images * params.listed, params.listed + params.columns,
                  ListBox<T>{params});
  });
}

}  // namespace sceneops::detection_ops
