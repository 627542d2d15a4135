# Decides where the kpack program comes from. Sets `builds_compiler`, and otherwise `kpack`, which
# may be a program that was not found.

wanted = get_option('compiler')
kpack = disabler()
if wanted != 'true' and not standalone
  if get_option('wrap_mode') != 'forcefallback'
    kpack = find_program('kpack', native: true, version: meson.project_version(), required: false)
  elif meson.is_cross_build()
    # In this mode, looking the program up by name would lead back here.
    path = run_command('sh', '-c', 'command -v kpack', check: false).stdout().strip()
    if path != ''
      kpack = find_program(path, native: true, version: meson.project_version())
      meson.override_find_program('kpack', kpack)
    endif
  endif
endif

is_missing = wanted == 'auto' and not kpack.found()
builds_compiler = wanted == 'true' or (is_missing and not meson.is_cross_build())
if is_missing and meson.is_cross_build() and not standalone
  error(
    'A cross build needs kpack', meson.project_version(), 'installed on the build machine.',
    'For the runtime alone, pass -Dkpack:compiler=false.',
  )
endif
