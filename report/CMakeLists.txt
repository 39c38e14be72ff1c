add_library(shardc_report STATIC
  comm_report.c ops_json.c plan_json.c plan_report.c plan_text.c
  pictures/diagram.c pictures/dot.c pictures/flow.c pictures/fold.c pictures/graphviz.c pictures/memory_chart.c
  pictures/page.c pictures/reasons.c)
embed_text(shardc_report PAGE_TEMPLATE pictures/page.html)
embed_text(shardc_report PAGE_STYLE pictures/page.css)
target_link_libraries(shardc_report PUBLIC shardc_plan)
