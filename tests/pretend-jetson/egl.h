/* Real EGL images of textures, on a GPU with no display. */
#pragma once
#include "../pretend-driver/image.h"

/* Each gives 0 if it fails, and says why on stderr. */
unsigned new_texture(const ImagePlane *plane, unsigned bytes_per_pixel);
bool fill_texture(unsigned texture, const ImagePlane *plane, unsigned bytes_per_pixel, const void *bytes);
void *new_egl_image(unsigned texture);
bool destroy_egl_image(void *image);
