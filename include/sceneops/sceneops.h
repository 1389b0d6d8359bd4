// Every public operator and class. Programs include this as <sceneops/sceneops.h>.
//
// This is also the list of the headers that are installed, which cmake/Package.cmake reads. They
// include each other by relative paths, so that one -I option finds them all.

#pragma once

#include "ops/attention/attention.h"
#include "ops/chamfer/chamfer.h"
#include "ops/common/export.h"
#include "ops/convolution/convolution.h"
#include "ops/correlation/correlation.h"
#include "ops/deform_conv/deform_conv.h"
#include "ops/grid/grid.h"
#include "ops/grid/reconstruction.h"
#include "ops/hash/engine.h"
#include "ops/hash/hash.h"
#include "ops/image/image.h"
#include "ops/lookup/lookup.h"
#include "ops/nms/nms.h"
#include "ops/roi_align/roi_align.h"
#include "ops/sampling/sampling.h"
#include "ops/sparse/sparse.h"
#include "ops/voxel/voxel.h"
