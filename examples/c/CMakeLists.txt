cmake_minimum_required(VERSION 3.21)
project(trades C)

find_package(millpond 0.1 REQUIRED)
find_package(Threads REQUIRED)

add_executable(trades trades.c)
target_link_libraries(trades PRIVATE millpond::millpond Threads::Threads)

add_executable(trades_static trades.c)
target_link_libraries(trades_static PRIVATE millpond::static Threads::Threads)

add_executable(robot robot.c)
target_link_libraries(robot PRIVATE millpond::millpond)
