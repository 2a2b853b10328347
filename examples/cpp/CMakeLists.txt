cmake_minimum_required(VERSION 3.21)
project(readings CXX)

# Uses an installed Millpond, or with -DMILLPOND_GIT=URL builds it from source.
if(MILLPOND_GIT)
  include(FetchContent)
  set(MILLPOND_TAG main CACHE STRING "The branch, tag or commit to fetch")
  FetchContent_Declare(millpond GIT_REPOSITORY "${MILLPOND_GIT}" GIT_TAG "${MILLPOND_TAG}")
  FetchContent_MakeAvailable(millpond)
else()
  find_package(millpond 0.1 REQUIRED)
endif()

add_executable(readings readings.cpp)
target_link_libraries(readings PRIVATE millpond::millpond)

add_executable(readings_static readings.cpp)
target_link_libraries(readings_static PRIVATE millpond::static)

add_executable(order_book order_book.cpp)
target_link_libraries(order_book PRIVATE millpond::millpond)
