// The sequences of launches that make up each operator.

#pragma once

#include "ops/nms/cuda/launchers.h"

namespace sceneops::nms_ops::cuda {

// Returns the number of the one image's kept ids, which are written in the stream's order.
int64_t suppress(const Gpu& gpu, const Problem& problem, int64_t* kept);

void detect(const Gpu& gpu, const Problem& problem, const DetectionRows& rows);

}  // namespace sceneops::nms_ops::cuda
