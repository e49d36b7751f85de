cc = meson.get_compiler('c')
features = '''
  #include <stdatomic.h>
  typedef double vec __attribute__((vector_size(16)));
  vec twice(vec v, atomic_int *calls) { ++*calls; return 2 * v; }
'''
if not cc.compiles(features, name: 'vector extensions and atomics')
  error(
    'lmfast needs a C compiler with GNU vector extensions and C11 atomics, and',
    cc.get_id(), cc.version(), 'failed to compile them.',
    'Install one of lmfast\'s wheels, or set the environment variable CC to GCC or Clang.',
  )
endif

include = include_directories('.')
system = [cc.find_library('m', required: false), dependency('threads')]

instruction_sets = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  instruction_sets += {
    'avx2': ['-mavx2', '-mfma'],
    'avx512': ['-mavx512f', '-mavx512dq', '-mavx512bw', '-mavx512vl', '-mfma'],
  }
endif

common_flags = cc.get_supported_arguments('-fno-math-errno', '-fno-trapping-math')
kernel_flags = cc.get_supported_arguments(
  '-ffp-contract=fast',
  '-fno-strict-aliasing',
  '-Wno-pass-failed', # Clang's remark that it has left a loop rolled
)
if host_machine.system() == 'windows' and cc.get_id() == 'gcc'
  # There GCC spills AVX registers to a stack that it has not aligned for them (its bug 54412).
  unaligned = '-Wa,-muse-unaligned-vector-move'
  if not cc.has_argument(unaligned)
    error('On Windows, lmfast needs GCC to have binutils 2.38 or later. Update them, or use Clang.')
  endif
  kernel_flags += unaligned
  system += declare_dependency(link_args: '-static-libgcc')
endif
kernels = []
foreach name, flags : instruction_sets
  kernels += static_library(
    'kernels_' + name,
    'kernels/table.c',
    c_args: common_flags + kernel_flags + flags + [
      '-DLM_TABLE=lm_kernels_' + name, '-DLM_NAME="@0@"'.format(name),
    ],
    gnu_symbol_visibility: 'hidden',
  )
endforeach

library = static_library(
  'lmcore',
  'arena.c', 'parallel.c', 'combinations.c', 'tails.c', 'kernels/dispatch.c',
  'absorb/envelope.c', 'absorb/graph.c', 'absorb/sweep.c',
  'moments/accumulate.c', 'moments/cholesky.c', 'moments/combine.c', 'moments/moments.c',
  'moments/folds.c', 'moments/gram.c', 'moments/groups.c', 'moments/rank.c', 'moments/responses.c', 'moments/solve.c',
  'moments/basis.c', 'moments/between.c', 'moments/projection.c', 'moments/wide.c', 'moments/windows.c',
  'moments/blocked.c', 'moments/blocked_qr.c', 'moments/blocked_triangles.c', 'moments/guess.c', 'moments/squat.c',
  'rows/block.c', 'rows/cells.c', 'rows/keys.c', 'rows/levels.c', 'rows/leave_out.c', 'rows/mapped.c', 'rows/parts.c', 'rows/project.c',
  'rows/cases.c', 'rows/sandwich.c', 'rows/shared_meats.c', 'rows/slab.c',
  'pairs/scan.c', 'pairs/strip.c',
  'dense/bidiagonal.c', 'dense/divide.c', 'dense/leading.c', 'dense/product.c', 'dense/svd.c',
  'select/active.c', 'select/net.c', 'select/triangle.c',
  'select/choice.c', 'select/incumbents.c', 'select/lasso.c', 'select/nodes.c',
  'select/pls.c', 'select/search.c', 'select/stepwise.c', 'select/outlook.c',
  'select/ridge.c',
  'select/relaxation.c', 'select/sparse.c', 'select/exchange.c',
  c_args: common_flags,
  link_with: kernels,
  dependencies: system,
  gnu_symbol_visibility: 'hidden',
)
lmcore = declare_dependency(link_with: library, include_directories: include, dependencies: system)
