project('cuflight', 'c', version: '0.2.0', license: 'Apache-2.0', meson_version: '>=0.61',
  default_options: ['c_std=gnu11', 'buildtype=debugoptimized', 'warning_level=2'])

cc = meson.get_compiler('c')
fs = import('fs')

add_project_arguments('-D_GNU_SOURCE', '-DCUFLIGHT_VERSION="@0@"'.format(meson.project_version()),
  '-fvisibility=hidden', '-fno-plt', language: 'c')
add_project_arguments(cc.get_supported_arguments('-Wshadow', '-Wstrict-prototypes',
  '-Wmissing-prototypes', '-Wvla', '-Wundef', '-Wwrite-strings', '-Wimplicit-fallthrough',
  '-Wno-missing-field-initializers', '-Wno-format-truncation'), language: 'c')

# aarch64's fused multiply-add rounds differently, and a ring must give the same figures everywhere.
add_project_arguments('-ffp-contract=off', language: 'c')

# The packer's hot loop spans files, so the injected library alone is optimised at link time.
whole_program = []
if get_option('optimization') in ['2', '3'] and cc.get_id() == 'gcc' and cc.has_link_argument('-flto')
  whole_program = ['-flto', '-ffat-lto-objects']
  add_project_link_arguments('-fno-lto', language: 'c')
endif

# An inline `rep movs` is slow on the packer's short copies. Link-time optimisation needs it too.
call_memcpy = cc.get_supported_arguments('-mstringop-strategy=libcall')
add_project_arguments(call_memcpy, language: 'c')
add_project_link_arguments(call_memcpy, language: 'c')

# What a C library as old as the packages' lacks.
if not cc.has_function('gettid')
  compat = meson.project_source_root() / 'src/base/compat'
  add_project_arguments('-idirafter', compat, '-include', compat / 'missing.h', language: 'c')
endif

includes = include_directories('include', 'src')
python = import('python').find_installation()
threads = dependency('threads')
dl = cc.find_library('dl', required: false)
libm = cc.find_library('m')

# LZ4 is always static, so that the injected library cannot clash with its host's.
static = get_option('static_libraries')
lz4 = dependency('liblz4', static: true, required: false)
xxhash = dependency('libxxhash', required: false)
zlib = dependency('zlib', static: static, required: false)
# Asked for a static SQLite, pkg-config would name a static libm too.
sqlite = (static ? cc.find_library('sqlite3', static: true, required: false)
                 : dependency('sqlite3', required: false))
iberty = cc.find_library('iberty', has_headers: 'libiberty/demangle.h', required: false)
libelf = dependency('libelf', static: static, required: false)
yajl = cc.find_library(static ? 'yajl_s' : 'yajl', static: static, has_headers: 'yajl/yajl_parse.h',
  required: false)

missing = []
foreach package, library : {'liblz4-dev': lz4, 'libxxhash-dev': xxhash, 'zlib1g-dev': zlib,
                            'libsqlite3-dev': sqlite, 'libiberty-dev': iberty,
                            'libelf-dev': libelf, 'libyajl-dev': yajl}
  missing += library.found() ? [] : [package]
endforeach
if missing.length() > 0
  error('Libraries are missing. On Debian or Ubuntu: apt-get install pkg-config', ' '.join(missing),
    '\nThe built wheel and tarball need none of them: see docs/start/install.md')
endif
xxhash = xxhash.partial_dependency(compile_args: true, includes: true)

cuda_folders = []
no_cuda_reason = '-Dcuda=disabled was given'
if get_option('simulator') and get_option('nvidia_include').length() > 0
  # The simulator also builds on headers that are too old for the tracer.
  cuda_folders = get_option('nvidia_include')
elif not get_option('cuda').disabled()
  search = run_command(python, 'tools/packaging/find_cuda.py', get_option('nvidia_include'),
    check: false)
  no_cuda_reason = 'NVIDIA\'s headers are missing (@0@)'.format(search.stderr().strip())
  if search.returncode() == 0
    cuda_folders = search.stdout().strip().split('\n')
  elif get_option('cuda').enabled() or get_option('nvidia_include').length() > 0
    error(no_cuda_reason + '. Run tools/setup, or pass -Dnvidia_include=FOLDER')
  endif
endif
has_cuda = cuda_folders.length() > 0
has_nvml = false
has_nvtx = false
has_sampler = false
foreach folder : cuda_folders
  has_nvml = has_nvml or fs.exists(folder / 'nvml.h')
  has_sampler = has_sampler or fs.exists(folder / 'cupti_pmsampling.h')
  has_nvtx = has_nvtx or fs.exists(folder / 'nvtx3/nvToolsExt.h')
endforeach
if not (has_nvml and has_nvtx) and (get_option('tests') or get_option('simulator'))
  error('The tests and the simulator need all of NVIDIA\'s headers: run tools/setup')
endif
# Meson gives the linker each shared library's folder after -Wl, which splits it at commas.
if (get_option('tests') or get_option('simulator')) and meson.project_build_root().contains(',')
  error('The tests and the simulator cannot be linked in a folder with a comma in its path:',
    meson.project_build_root(), '\nBuild them in another folder, or rename this one')
endif
cuda_arguments = []
foreach folder : cuda_folders
  cuda_arguments += '-isystem' + folder
endforeach
cuda_headers = declare_dependency(compile_args: cuda_arguments)
sampler_headers = declare_dependency(dependencies: cuda_headers,
  include_directories: include_directories('src/tracer/sources/counters/empty_cxx'))

# pip unpacks a wheel's data into the prefix, so there it holds the whole tree but for bin/.
install_dirs = {}
foreach option, name : {'libdir': 'lib', 'includedir': 'include', 'datadir': 'share',
                        'mandir': 'share/man'}
  install_dirs += {option: get_option('wheel') ? get_option('datadir') / name : get_option(option)}
endforeach
# pip's --target leaves out lib/.
install_dirs += {'tracer': (get_option('wheel') ? get_option('datadir') / 'libexec'
                                                : get_option('libdir')) / 'cuflight'}

subdir('src')
subdir('tools')
subdir('tests')

install_subdir('include/cuflight', install_dir: install_dirs['includedir'])
install_data('LICENSE', get_option('notices'), install_dir: install_dirs['datadir'] / 'doc/cuflight')

summary({'Every reading command': true, 'NVTX tracing': true, 'GPU tracing': has_cuda,
         'The GPUs\' sensors (--trace system)': has_nvml, 'Names of CUDA\'s errors': has_cuda,
         'Hardware counters (--trace counters)': has_sampler,
         'doctor\'s GPU checks and self-test': has_cuda},
  section: 'This build has', bool_yn: true)
mend = '"@0@/tools/setup" && meson setup --reconfigure -Dcuda=enabled -Dnvidia_include= "@1@" "@0@"'
mend = mend.format(meson.project_source_root(), meson.project_build_root())
if not has_cuda
  summary({'Because': no_cuda_reason, 'To add it, run': mend}, section: 'GPU TRACING IS LEFT OUT')
endif
foreach part : [[has_nvml, 'system', 'nvml.h'], [has_sampler, 'counters', 'cupti_pmsampling.h']]
  if has_cuda and not part[0]
    summary({'Because': 'there is no @0@ beside cuda.h'.format(part[2]), 'To add it, run': mend},
      section: '--trace @0@ is left out'.format(part[1]))
  endif
endforeach
