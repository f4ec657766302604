# Writes a hash of the library's sources to OUTPUT, as a C string. A compiled program is only loaded
# by the code that made it, and the version does not change with every edit.
file(GLOB_RECURSE files RELATIVE ${ROOT} ${ROOT}/src/*.[ch] ${ROOT}/include/*.h)
list(SORT files)
foreach(name ${files})
  file(SHA1 ${ROOT}/${name} hash)
  string(APPEND hashes ${hash})
endforeach()
string(SHA1 hash ${hashes})
file(WRITE ${OUTPUT} "\"${hash}\"\n")
