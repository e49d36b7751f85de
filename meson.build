project(
  'lmfast', 'c',
  version: '0.2.0',
  meson_version: '>=1.3',
  default_options: ['c_std=c11', 'buildtype=release', 'warning_level=2'],
)

subdir('src/lmcore')

if get_option('core_tests')
  subdir('tests/core')
  subdir_done()
endif

add_languages('cython', native: false)
python = import('python').find_installation(pure: false)
python.extension_module(
  '_lmcore',
  'python/lmfast/core/_lmcore.pyx',
  c_args: ['-DLM_VERSION="@0@"'.format(meson.project_version())],
  cython_args: ['-I', meson.current_source_dir() / 'python'],
  dependencies: lmcore,
  limited_api: '3.11',
  install: true,
  subdir: 'lmfast/core',
)
install_subdir(
  'python/lmfast',
  install_dir: python.get_install_dir(),
  exclude_files: ['core/_lmcore.pyx', 'core/buffers.pxi', 'core/lazy.pxi', 'core/links.pxi', 'core/lmcore.pxd'],
  install_tag: 'python-runtime',
)
