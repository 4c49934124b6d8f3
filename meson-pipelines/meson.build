project(
  'cudaipc',
  version: run_command('../scripts/version', check: true).stdout().strip(),
  license: 'MPL-2.0',
  meson_version: '>= 0.61',
  default_options: ['buildtype=release'],
)

root = meson.project_source_root() / '..'
prefix = get_option('prefix')
libdir = prefix / get_option('libdir')
plugin_dir = get_option('plugin_dir')
if plugin_dir == ''
  plugin_dir = run_command(root / 'scripts/plugin-dir', prefix, libdir, check: true).stdout().strip()
endif

built = custom_target(
  'cargo',
  command: [
    find_program('cargo-build'),
    find_program('cargo'),
    get_option('buildtype') == 'debug' ? 'dev' : 'release',
    '@OUTDIR@',
  ],
  output: ['libgstrscudaipc.so', 'cudaipc', 'libcudaipc.so.0'],
  build_always_stale: true,
  console: true,
  install: true,
  install_dir: [plugin_dir, get_option('bindir'), libdir],
)

install_symlink('libcudaipc.so', pointing_to: 'libcudaipc.so.0', install_dir: libdir)
install_data(
  root / 'crates/capi/include/cudaipc.h',
  root / 'crates/capi/include/cudaipc.hpp',
  install_dir: 'include',
)
configure_file(
  input: root / 'crates/capi/cudaipc.pc.in',
  output: 'cudaipc.pc',
  configuration: {
    'prefix': prefix.replace(' ', '\\ '),
    'libdir': libdir.replace(' ', '\\ '),
    'version': meson.project_version(),
  },
  install_dir: libdir / 'pkgconfig',
)
libdir_to_prefix = run_command(
  ['realpath', '--canonicalize-missing', '--no-symlinks', '--relative-to', libdir, prefix],
  check: true,
).stdout().strip()
foreach name : ['cudaipc-config.cmake', 'cudaipc-config-version.cmake']
  configure_file(
    input: root / 'crates/capi/cmake' / name + '.in',
    output: name,
    configuration: {'libdir_to_prefix': libdir_to_prefix, 'version': meson.project_version()},
    format: 'cmake@',
    install_dir: libdir / 'cmake/cudaipc',
  )
endforeach

here = environment()
here.prepend('PATH', meson.current_build_dir())
here.prepend('GST_PLUGIN_PATH', meson.current_build_dir())
meson.add_devenv(here)

foreach name : [
  'hello',
  'fan-out',
  'rtsp-camera',
  'camera-site',
  'lossless-file',
  'negotiated-size',
  'deepstream',
  'over-rtp',
]
  test(name, find_program('sets' / name), env: here, depends: built, timeout: 300)
endforeach

summary('plugin', plugin_dir, section: 'Directories')
