# For FetchContent and add_subdirectory. It has cargo build the library, and defines the same targets
# as find_package(millpond): millpond::millpond and millpond::static.
cmake_minimum_required(VERSION 3.21)
project(millpond LANGUAGES NONE)

set(MILLPOND_FEATURES "default" CACHE STRING "The cargo features of the library, with commas between")
set(MILLPOND_LIBRARY_DIR "" CACHE PATH "A folder with a library that cargo has built, to use instead")
set(MILLPOND_CARGO_TARGET_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "Where cargo builds")
option(MILLPOND_INSTALL "Install Millpond with the project" ${PROJECT_IS_TOP_LEVEL})

set(_millpond_prefix "${PROJECT_BINARY_DIR}/files")
file(MAKE_DIRECTORY "${_millpond_prefix}/include")
file(GLOB_RECURSE inputs include/* cmake/*)

if(MILLPOND_LIBRARY_DIR)
  set(source "--from=${MILLPOND_LIBRARY_DIR}")
  list(APPEND inputs "${MILLPOND_LIBRARY_DIR}/libmillpond.so")
else()
  find_program(MILLPOND_CARGO cargo HINTS "$ENV{CARGO_HOME}/bin" "$ENV{HOME}/.cargo/bin")
  if(NOT MILLPOND_CARGO)
    message(FATAL_ERROR "Building Millpond needs cargo. Install Rust, or use find_package with a tarball.")
  endif()
  get_filename_component(cargo_folder "${MILLPOND_CARGO}" DIRECTORY)
  set(environment "PATH=${cargo_folder}:$ENV{PATH}" "CARGO_TARGET_DIR=${MILLPOND_CARGO_TARGET_DIR}")
  set(source "--features=${MILLPOND_FEATURES}")
  file(GLOB_RECURSE rust connectors/*.rs core/*.rs derive/*.rs ffi/*.rs millpond/*.rs platform/*.rs)
  list(APPEND inputs ${rust} Cargo.lock)
endif()

include(cmake/millpond-targets.cmake)
set(libraries "${_millpond_prefix}/lib/libmillpond.so" "${_millpond_prefix}/lib/libmillpond.a"
    "${_millpond_system_libraries}")
add_custom_command(
  OUTPUT ${libraries}
  COMMAND "${CMAKE_COMMAND}" -E env --unset=DESTDIR --unset=MAKEFLAGS ${environment}
          "${PROJECT_SOURCE_DIR}/scripts/install" "--prefix=${_millpond_prefix}" --library-only "${source}"
  DEPENDS ${inputs}
  COMMENT "Building libmillpond"
  USES_TERMINAL VERBATIM)
add_custom_target(millpond_library ALL DEPENDS ${libraries})
add_dependencies(millpond::millpond millpond_library)
add_dependencies(millpond::static millpond_library)

if(MILLPOND_INSTALL)
  install(DIRECTORY "${_millpond_prefix}/" DESTINATION . USE_SOURCE_PERMISSIONS)
endif()
