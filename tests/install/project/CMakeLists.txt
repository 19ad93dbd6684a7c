# A user's project, which sees only what was installed.
cmake_minimum_required(VERSION 3.20)
project(user LANGUAGES C)
find_package(qkiln 0.1 REQUIRED)
add_executable(user user.c)
target_link_libraries(user PRIVATE qkiln::qkiln qkiln::model)
