#pragma once

#include "gpu/images.h"

namespace sparkinfer::cuda {

using gpu::embedded_images;
using gpu::Image;

}  // namespace sparkinfer::cuda
