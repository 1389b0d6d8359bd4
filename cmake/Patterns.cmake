# A path as the start of a file(GLOB) pattern: brackets and stars in it are not patterns.
function(sceneops_literal_pattern result path)
  string(REGEX REPLACE "([][*?])" "[\\1]" pattern "${path}")
  set(${result} "${pattern}" PARENT_SCOPE)
endfunction()
