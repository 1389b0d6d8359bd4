#pragma once

#include "runner/model.h"

namespace sceneops::runner {

/// Loads a method of a TorchScript file. It runs in inference mode unless it computes gradients.
Model load_torchscript(const ModelRequest& request);

}  // namespace sceneops::runner
