# Run as a script: writes OUTPUT, a C table of every kernel file under ROOT.
file(GLOB_RECURSE names RELATIVE ${ROOT} ${ROOT}/*.cuh ${ROOT}/*.h)
list(SORT names)
set(arrays "")
set(rows "")
foreach(name IN LISTS names)
  string(MAKE_C_IDENTIFIER ${name} array)
  file(READ ${ROOT}/${name} hex HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes ${hex})
  string(APPEND arrays "static const unsigned char ${array}[] = {${bytes}0};\n")
  string(APPEND rows "    {\"${name}\", (const char *)${array}},\n")
endforeach()
file(WRITE ${OUTPUT}
  "#include \"jit/embedded.h\"\n${arrays}const qk_embedded_file qk_embedded_files[] = {\n${rows}    {0, 0}};\n")
