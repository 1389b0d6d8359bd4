#pragma once

// The library hides every symbol that does not carry this.
#define SCENEOPS_API __attribute__((visibility("default")))
