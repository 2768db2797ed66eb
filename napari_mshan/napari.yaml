name: napari-mshan
display_name: MS-HAN hyperspectral pathology
categories: [Visualization, IO]
contributions:
  commands:
    - id: napari-mshan.read
      title: Open a hyperspectral slide, a whole-slide scan or a feature bag
      python_name: napari_mshan.gui.reader:get_reader
    - id: napari-mshan.sample
      title: Open a simulated slide
      python_name: napari_mshan.gui.reader:open_sample
    - id: napari-mshan.screen
      title: Restore the review screen
      python_name: napari_mshan.gui.banner:ReviewScreen
    - id: napari-mshan.diagnosis
      title: Diagnose a slide
      python_name: napari_mshan.gui.diagnosis_dock:DiagnosisDock
    - id: napari-mshan.spectra
      title: Plot spectra
      python_name: napari_mshan.gui.spectra_dock:SpectraDock
    - id: napari-mshan.worklist
      title: Review a worklist
      python_name: napari_mshan.gui.worklist_dock:WorklistDock
    - id: napari-mshan.teach
      title: Teach a classifier by painting
      python_name: napari_mshan.gui.teach_dock:TeachDock
    - id: napari-mshan.train
      title: Train a model
      python_name: napari_mshan.gui.train_dock:TrainDock
    - id: napari-mshan.write_picture
      title: Save a layer as OME-TIFF
      python_name: napari_mshan.viewer.writer:write_picture
    - id: napari-mshan.write_outlines
      title: Save regions as GeoJSON
      python_name: napari_mshan.viewer.writer:write_outlines
    - id: napari-mshan.write_hotspots
      title: Save hotspots as GeoJSON
      python_name: napari_mshan.viewer.writer:write_hotspots
  writers:
    - command: napari-mshan.write_picture
      layer_types: [image]
      filename_extensions: [.ome.tif, .ome.tiff]
      display_name: OME-TIFF
    - command: napari-mshan.write_picture
      layer_types: [labels]
      filename_extensions: [.ome.tif, .ome.tiff]
      display_name: OME-TIFF
    - command: napari-mshan.write_outlines
      layer_types: [shapes]
      filename_extensions: [.geojson]
      display_name: GeoJSON
    - command: napari-mshan.write_hotspots
      layer_types: [vectors]
      filename_extensions: [.geojson]
      display_name: GeoJSON
  readers:
    - command: napari-mshan.read
      accepts_directories: true
      filename_patterns:
        ["*.hdr", "*.raw", "*.cube", "*.float", "*.dat", "*.img", "*.bil", "*.bip", "*.bsq", "*.bin",
         "*.npy", "*.npz", "*.mat", "*.tif", "*.tiff", "*.svs", "*.ndpi", "*.mrxs", "*.scn",
         "*.bif", "*.vms", "*.vmu", "*.svslide", "*.czi", "*.dcm", "*.h5", "*.hdf5",
         "*.he5", "*.nc", "*.zarr", "*.qptiff", "*.btf", "*.tf8", "*.ptif"]
  sample_data:
    - command: napari-mshan.sample
      key: simulated-slide
      display_name: Simulated breast section
  widgets:
    - command: napari-mshan.screen
      display_name: Review screen
      default_dock_area: top
    - command: napari-mshan.diagnosis
      display_name: Diagnosis
      tabify: true
    - command: napari-mshan.spectra
      display_name: Spectra
      tabify: true
    - command: napari-mshan.worklist
      display_name: Worklist
      default_dock_area: left
    - command: napari-mshan.teach
      display_name: Teach
      tabify: true
    - command: napari-mshan.train
      display_name: Train
      tabify: true
