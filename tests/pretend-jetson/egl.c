/* It needs libEGL.so.1 to run, and no headers to build. The caller holds a lock. */
#include "egl.h"
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum {
    EGL_NONE = 0x3038, EGL_VENDOR = 0x3053, EGL_OPENGL_API = 0x30A2, EGL_GL_TEXTURE_2D = 0x30B1,
    EGL_IMAGE_PRESERVED = 0x30D2, EGL_PLATFORM_DEVICE = 0x313F,
    GL_TEXTURE_2D = 0x0DE1, GL_UNPACK_ROW_LENGTH = 0x0CF2, GL_UNSIGNED_BYTE = 0x1401, GL_RED = 0x1903,
    GL_RGBA = 0x1908, GL_RGBA8 = 0x8058, GL_R8 = 0x8229,
};

static void *(*find)(const char *);
static void *display, *context;

#define CALL(result, name, types, ...) ((result(*) types)find(#name))(__VA_ARGS__)

static bool check(bool is_ok, const char *action) {
    if (!is_ok) fprintf(stderr, "EGL cannot %s: error %#x\n", action, find ? CALL(int, eglGetError, (void)) : 0);
    return is_ok;
}

/* Takes NVIDIA's first device, or else the last that works. */
static bool open_display(void) {
    void *library = dlopen("libEGL.so.1", RTLD_NOW), *devices[16];
    int count = 0;
    if (!check(library && (find = dlsym(library, "eglGetProcAddress")), "be loaded")) return false;
    if (!check(find("eglQueryDevicesEXT"), "find a driver")) return false;
    CALL(unsigned, eglQueryDevicesEXT, (int, void **, int *), 16, devices, &count);
    for (int i = 0; i < count; i++) {
        void *found = CALL(void *, eglGetPlatformDisplayEXT, (unsigned, void *, int *), EGL_PLATFORM_DEVICE, devices[i], NULL);
        if (!found || !CALL(unsigned, eglInitialize, (void *, int *, int *), found, NULL, NULL)) continue;
        display = found;
        if (strstr(CALL(char *, eglQueryString, (void *, int), display, EGL_VENDOR), "NVIDIA")) break;
    }
    if (!check(display, "open a device")) return false;
    CALL(unsigned, eglBindAPI, (unsigned), EGL_OPENGL_API);
    context = CALL(void *, eglCreateContext, (void *, void *, void *, int *), display, NULL, NULL, NULL);
    return check(context, "make a context");
}

static bool make_current(void *current) {
    CALL(unsigned, eglBindAPI, (unsigned), EGL_OPENGL_API);
    return check(CALL(unsigned, eglMakeCurrent, (void *, void *, void *, void *), display, NULL, NULL, current), "change contexts");
}

static bool begin(void) { return (context || open_display()) && make_current(context); }

/* Leaves the GPU's work complete, and no context current, as a decoder does. */
static bool end(void) {
    CALL(void, glFinish, (void));
    unsigned error = CALL(unsigned, glGetError, (void));
    if (error) fprintf(stderr, "OpenGL error %#x\n", error);
    return make_current(NULL) && !error;
}

unsigned new_texture(const ImagePlane *plane, unsigned bytes_per_pixel) {
    unsigned texture = 0;
    if (!begin()) return 0;
    CALL(void, glGenTextures, (int, unsigned *), 1, &texture);
    CALL(void, glBindTexture, (unsigned, unsigned), GL_TEXTURE_2D, texture);
    CALL(void, glTexStorage2D, (unsigned, int, unsigned, int, int), GL_TEXTURE_2D, 1,
         bytes_per_pixel == 4 ? GL_RGBA8 : GL_R8, plane->row_bytes / bytes_per_pixel, plane->rows);
    return end() ? texture : 0;
}

bool fill_texture(unsigned texture, const ImagePlane *plane, unsigned bytes_per_pixel, const void *bytes) {
    if (!begin()) return false;
    CALL(void, glBindTexture, (unsigned, unsigned), GL_TEXTURE_2D, texture);
    CALL(void, glPixelStorei, (unsigned, int), GL_UNPACK_ROW_LENGTH, plane->pitch / bytes_per_pixel);
    CALL(void, glTexSubImage2D, (unsigned, int, int, int, int, int, unsigned, unsigned, const void *), GL_TEXTURE_2D,
         0, 0, 0, plane->row_bytes / bytes_per_pixel, plane->rows, bytes_per_pixel == 4 ? GL_RGBA : GL_RED,
         GL_UNSIGNED_BYTE, bytes);
    return end();
}

void *new_egl_image(unsigned texture) {
    int attributes[] = {EGL_IMAGE_PRESERVED, 1, EGL_NONE};
    if (!begin()) return NULL;
    void *image = CALL(void *, eglCreateImageKHR, (void *, void *, unsigned, uintptr_t, int *), display, context,
                       EGL_GL_TEXTURE_2D, texture, attributes);
    check(image, "make an image");
    return end() ? image : NULL;
}

bool destroy_egl_image(void *image) {
    return check(CALL(unsigned, eglDestroyImageKHR, (void *, void *), display, image), "destroy an image");
}
