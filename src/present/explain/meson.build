sources = files(
  'brief.c',
  'collectives.c',
  'collectives_json.c',
  'death.c',
  'explain_text.c',
  'facts.c',
  'hardware.c',
  'headline.c',
  'job_stacks.c',
  'json.c',
  'overview.c',
  'phrase.c',
  'stacks.c',
  'stacks_json.c',
  'verdict.c',
  'window.c',
)
deps = [job_analysis]
explain_text = declare_dependency(dependencies: deps,
  link_with: static_library('explain_text', sources, dependencies: deps))
