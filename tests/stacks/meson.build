# For the tests of stacks. The .py files here are programs that every supported Python can run.
executable('print_stacks', 'print_stacks.c', dependencies: reader)
executable('embedder', 'embedder.c', dependencies: [cuda_headers, dl])
# The second calls libraries through the loader's stubs, and on aarch64 signs its return addresses.
signing = host_machine.cpu_family() == 'aarch64' ? ['-mbranch-protection=standard'] : []
foreach name, flags : {
  'native': ['-fomit-frame-pointer'],
  'native_fp': ['-fno-omit-frame-pointer', '-fplt', signing],
}
  executable(name, 'native.c', c_args: flags, link_with: sim_libcuda,
    dependencies: [base, cuda_headers, threads, dl])
endforeach
shared_module('plugin', 'plugin.c', name_prefix: '')
shared_module('repeater', 'repeater.c', name_prefix: '', link_with: sim_libcuda,
  dependencies: [base, cuda_headers])
