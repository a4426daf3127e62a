name: clearbayes
display_name: clearbayes
contributions:
  commands:
    - id: clearbayes.restore
      title: Restore
      python_name: clearbayes.viewer.widget:Restore
    - id: clearbayes.reader
      title: Open with clearbayes
      python_name: clearbayes.viewer.layers:reader_for
  widgets:
    - command: clearbayes.restore
      display_name: Restore
  readers:
    - command: clearbayes.reader
      filename_patterns: ["*.czi", "*.nd2", "*.lif", "*.fits", "*.fit", "*.mrc", "*.heic"]
