project(
  'lmfast', 'c', 'cython',
  version: '0.1.0',
  meson_version: '>=1.3',
  default_options: ['c_std=c11', 'buildtype=release', 'warning_level=2'],
)

subdir('src/lmcore')

python = import('python').find_installation(pure: false)
python.extension_module(
  '_lmcore',
  'python/lmfast/_lmcore.pyx',
  c_args: ['-DLM_VERSION="@0@"'.format(meson.project_version())],
  cython_args: ['-I', meson.current_source_dir() / 'python'],
  dependencies: lmcore,
  limited_api: get_option('abi3') ? '3.11' : '',
  install: true,
  subdir: 'lmfast',
)
install_subdir(
  'python/lmfast',
  install_dir: python.get_install_dir(),
  exclude_files: ['_lmcore.pyx', 'lmcore.pxd'],
  exclude_directories: [
    '__pycache__', 'inference/__pycache__', 'inputs/__pycache__', 'report/__pycache__',
    'selection/__pycache__',
  ],
  install_tag: 'python-runtime',
)
